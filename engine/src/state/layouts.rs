//! The layouts of their own that policies give a store. They may know of more pins, and of rows that must stay, so a
//! command without the policy either uses the same layout or removes no session.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::Site;
use super::hold_records::View;
use super::identity::Part;
use super::{State, load, parse_versioned, rewrite};
use crate::agents::Agent;
use crate::error::{IoContext, Result};
use crate::fs::dir::Dir;
use crate::fs::{platform, probe};
use crate::host::Host;
use crate::layout::Tables;
use crate::session::Text;

const FILE: &str = "layouts.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct LayoutsFile {
    layouts: Vec<LayoutRecord>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct LayoutRecord {
    /// The policy's file.
    policy: String,
    /// For a store in a server, the host that has that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    view: View,
    /// Stands for the layout and the lines under `store`. `None` outside the data directory, where its patterns would
    /// find other files.
    digest: Option<String>,
}

impl State {
    /// Stands for the store's layout, unless that is a built-in one with nothing added.
    fn layout_digest(&self) -> Option<String> {
        let added = self.identity.added.as_ref().map(Tables::block);
        let text =
            self.identity.own_layout.iter().cloned().chain(added).reduce(|layout, added| layout + added.as_str())?;
        Some(blake3::hash(text.as_bytes()).to_hex().to_string())
    }

    fn is_about_this_store(&self, record: &LayoutRecord, folder: &Path) -> bool {
        let view = record.view.clone().read_in(folder);
        self.is_seen_in(&view) && !self.has_other_tables_than(&view)
    }

    /// Records the layout of a kind that has none yet, by which `--store` finds it. That changes no other command.
    pub(crate) fn record_new_kind(&self, host: &Host) -> Result<()> {
        if Agent::named(&self.identity.kind).is_some() || self.store_state()?.layout.is_some() {
            return Ok(());
        }
        self.replace_layout(host)
    }

    fn replace_layout(&self, host: &Host) -> Result<()> {
        self.update_store_state(host, |stored| {
            stored.layout.clone_from(&self.identity.own_layout);
            stored.added.clone_from(&self.identity.added);
        })
    }

    /// Records the layout that an approved run of the file `policy` gives this store, in place of any that it gave
    /// before. That of another policy stays for as long as its file is there.
    pub(crate) fn record_layout(&self, policy: &str, store: &Text, host: &Host) -> Result<()> {
        let digest = self.layout_digest();
        let here = self.server.as_ref().map(|_| platform::host_name());
        let is_replaced = |record: &LayoutRecord| {
            let is_gone = probe::is_gone(Path::new(&record.policy));
            record.policy == policy
                || (is_gone && (record.host == here || (digest.is_some() && record.digest == digest)))
        };
        let record_in = |site: Site, folder: &Path, own: Option<Option<String>>| {
            rewrite(site, FILE, host, |file: &mut LayoutsFile| {
                file.layouts.retain(|record| !(self.is_about_this_store(record, folder) && is_replaced(record)));
                let view = self.view_as(store).written_in(folder);
                file.layouts.extend(own.map(|digest| LayoutRecord {
                    policy: policy.to_owned(),
                    host: here.clone(),
                    view,
                    digest,
                }));
                file.layouts.sort_by(|a, b| (&a.view, &a.policy).cmp(&(&b.view, &b.policy)));
            })
        };
        record_in(self.site(), &self.identity.data, digest.clone().map(Some))?;
        for neighbour in self.identity.neighbours.iter().filter(|neighbour| neighbour.has_lock()) {
            let own = (neighbour.has == Part::Database && digest.is_some()).then_some(None);
            record_in(Site::Disk(&Dir::open(&neighbour.path)?), &neighbour.path, own)?;
        }
        self.replace_layout(host)
    }

    /// The file of a policy that gives this store another layout than it has now.
    pub(crate) fn policy_with_other_layout(&self) -> Result<Option<String>> {
        let read = |site: Site, folder: &Path| -> Result<Vec<_>> {
            let records = load::<LayoutsFile>(site, FILE)?.layouts.into_iter();
            Ok(records.filter(|record| self.is_about_this_store(record, folder)).collect())
        };
        let digest = self.layout_digest();
        let (alike, mut others): (Vec<_>, Vec<_>) =
            read(self.site(), &self.identity.data)?.into_iter().partition(|it| digest.is_some() && it.digest == digest);
        let mut elsewhere = Vec::new();
        for neighbour in self.identity.neighbours.iter().filter(|neighbour| neighbour.has_lock()) {
            elsewhere.extend(read(Site::Disk(&Dir::open(&neighbour.path)?), &neighbour.path)?);
        }
        if let Some((server, _)) = &self.server {
            for (json, _) in server.files_of_others(FILE)?.into_iter().filter(|(_, is_named)| *is_named) {
                let found = parse_versioned::<LayoutsFile>(&json).io_context("read", FILE)?.layouts.into_iter();
                elsewhere.extend(found.filter(|record| !self.has_other_tables_than(&record.view)));
            }
        }
        others.extend(elsewhere.into_iter().filter(|record| alike.iter().all(|own| own.policy != record.policy)));
        Ok(others.into_iter().next().map(|record| record.policy))
    }
}
