//! What an audit keeps of each receipt. A fleet has hundreds of thousands, so their texts are shared.

use std::io;
use std::sync::{Mutex, PoisonError};

use blake3::Hash;
use foldhash::HashSet;
use jiff::Timestamp;

use super::{Fault, Problem};
use crate::session::Text;
use crate::state::chain::{Seal, Summary, Tip};
use crate::state::outbox::Outbox;
use crate::state::receipt::Receipt;

/// The receipts that an audit has read. Several threads may add to it.
#[derive(Default)]
pub struct Evidence(Mutex<Gathered>);

#[derive(Default)]
pub(super) struct Gathered {
    pub(super) entries: Vec<Entry>,
    /// Each with the folder of its receipts.
    pub(super) tips: Vec<(String, Tip)>,
    pub(super) problems: Vec<Problem>,
    texts: HashSet<Text>,
}

/// One receipt.
pub(super) struct Entry {
    /// Its path or its key.
    pub(super) place: Box<str>,
    pub(super) hash: Hash,
    pub(super) link: Option<Link>,
    pub(super) host: Text,
    pub(super) store: Text,
    pub(super) path: Text,
    pub(super) run: Text,
    pub(super) command: Text,
    pub(super) account: Option<Text>,
    pub(super) reason: Option<Text>,
    pub(super) policy: Option<Text>,
    pub(super) policy_hash: Text,
    pub(super) started: Timestamp,
    pub(super) now: Timestamp,
    pub(super) is_refused: bool,
    pub(super) is_failed: bool,
    pub(super) is_interrupted: bool,
    pub(super) erasure_pending: bool,
    pub(super) holds: Box<[(Text, u64)]>,
    pub(super) deleted: u64,
    pub(super) trashed: u64,
    pub(super) purged: u64,
    pub(super) overdue: u64,
    pub(super) bytes_freed: u64,
}

/// A receipt's place in its chain.
pub(super) struct Link {
    pub(super) chain: Text,
    pub(super) number: u64,
    /// The hash of the receipt before it, and when that run began.
    pub(super) previous: Option<(Hash, Timestamp)>,
}

impl Evidence {
    /// Adds the file that was found at `place`.
    pub fn add(&self, place: &str, file: &[u8]) {
        self.add_named(place, None, file);
    }

    /// The same, for a file that may still have the `name` that its store gave it. Tells whether it is chained.
    fn add_named(&self, place: &str, name: Option<&str>, file: &[u8]) -> bool {
        let Ok((link, summary)) = parse(file).inspect_err(|error| self.add_unreadable(place, error)) else {
            return false;
        };
        if name.is_some_and(|name| !name.starts_with(&*summary.run)) {
            self.add_problem(Fault::Edited, place, format!("it is the receipt of another run, {}", summary.run));
        }
        let (hash, is_chained) = (blake3::hash(file), link.is_some());
        self.change(|all| all.add(place, hash, link, summary));
        is_chained
    }

    /// Adds a place that should have receipts, and has none.
    pub fn add_empty(&self, place: &str) {
        self.add_problem(Fault::Missing, place, "it has no receipt; check its name, and that it is mounted".to_owned());
    }

    /// Adds a file that should be a receipt, and cannot be read.
    pub fn add_unreadable(&self, place: &str, why: &dyn std::fmt::Display) {
        self.add_problem(Fault::Unreadable, place, format!("it cannot be read: {why}"));
    }

    fn add_problem(&self, fault: Fault, place: &str, detail: String) {
        self.change(|all| all.problems.push(Problem::new(fault, place, detail)));
    }

    /// Adds a store's own receipts, and its record of where their chain ends.
    pub fn add_outbox(&self, outbox: &Outbox) {
        let folder = outbox.folder().display().to_string();
        let (tip, mut has_chain) = (outbox.tip(), false);
        for name in outbox.names() {
            let place = format!("{folder}/{name}");
            match outbox.read(name) {
                Ok(file) => has_chain |= self.add_named(&place, Some(name), &file),
                Err(error) => self.add_unreadable(&place, &error),
            }
        }
        match tip {
            Ok(Some(tip)) => self.change(|all| all.tips.push((folder, tip))),
            Ok(None) if has_chain => {
                let why = "the record of where the chain ends is gone, and so its newest receipts may be too";
                self.add_problem(Fault::Missing, &folder, why.to_owned());
            }
            Ok(None) => {}
            Err(error) => self.add_unreadable(&folder, &error),
        }
    }

    pub(super) fn into_gathered(self) -> Gathered {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Gathered)) {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

fn parse(file: &[u8]) -> io::Result<(Option<Link>, Summary)> {
    // Only the seal is unpacked, which would not show that the file was cut short.
    if zstd::zstd_safe::find_frame_compressed_size(file) != Ok(file.len()) {
        return Err(io::Error::other("it is not a whole receipt"));
    }
    let Some(Seal { chain, number, previous, previous_started, summary }) = Seal::read(file)? else {
        let Receipt { provenance, report } = Receipt::parse(file)?;
        return Ok((None, Summary::of(&provenance, &report)));
    };
    let previous = previous.map(Hash::from_hex).transpose().map_err(io::Error::other)?.zip(previous_started);
    if previous.is_some() != (number > 1) {
        return Err(io::Error::other("its seal does not name the receipt before it"));
    }
    Ok((Some(Link { chain, number, previous }), summary))
}

impl Gathered {
    fn add(&mut self, place: &str, hash: Hash, link: Option<Link>, summary: Summary) {
        let Summary { provenance, totals, .. } = &summary;
        let mut shared = |text: &str| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                let text = Text::from(text);
                self.texts.insert(text.clone());
                text
            })
        };
        let entry = Entry {
            place: place.into(),
            hash,
            link: link.map(|link| Link { chain: shared(&link.chain), ..link }),
            host: shared(&provenance.host),
            store: shared(&summary.store),
            path: shared(&summary.path),
            run: summary.run.clone(),
            command: shared(&provenance.command),
            account: provenance.account.as_deref().map(&mut shared),
            reason: provenance.reason.as_deref().map(Text::from),
            policy: provenance.policy.as_deref().map(&mut shared),
            policy_hash: shared(&provenance.policy_hash),
            started: provenance.started,
            now: summary.now,
            is_refused: provenance.refused.is_some(),
            is_failed: summary.failed,
            is_interrupted: summary.interrupted,
            erasure_pending: summary.erasure_pending,
            holds: summary.holds.iter().map(|(name, sessions)| (shared(name), *sessions)).collect(),
            deleted: totals.deleted,
            trashed: totals.trashed,
            purged: totals.purged,
            overdue: totals.overdue,
            bytes_freed: totals.bytes_freed,
        };
        self.entries.push(entry);
    }
}
