//! The stores that are in a PostgreSQL server.

use std::sync::Arc;

use crate::agents::Agent;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::layout::{FileRole, Layout, Tables};
use crate::plan::LocatedStore;
use crate::policy::StoreSpec;
use crate::postgres::{Address, Server};
use crate::state::State;
use crate::store::Store;

/// Whether what follows `--store KIND=` is an address, and no path. One that cannot be used is then never quoted.
pub(super) fn is_address(written: &str) -> bool {
    written.contains("://") || ["password=", "dbname="].iter().any(|key| written.contains(key))
}

/// The store that `--store KIND=URL` names. A kind of a policy's own is added to `layouts`, from the database's record.
/// Its line has the address without the password.
pub(super) fn chosen(choice: &str, layouts: &mut Vec<Layout>, host: &Host) -> Result<LocatedStore> {
    let Some((kind, written)) = choice.split_once('=').filter(|(kind, rest)| !kind.contains(':') && is_address(rest))
    else {
        return Err(Error::Usage("an address needs its kind: write `--store KIND=postgresql://…`".to_owned()));
    };
    let layout = match Agent::named(kind) {
        Some(agent) => agent.layout(),
        None => {
            let recorded =
                State::layouts_recorded_in(&Server::new(Address::read(written, host)?, &[], &Tables::default()))?;
            layouts.push(super::layout_among(recorded, kind)?);
            Arc::new(layouts[layouts.len() - 1].clone())
        }
    };
    let address = Address::read(written, host)?;
    let spec =
        StoreSpec { name: kind.into(), kind: kind.into(), url: Some(address.label.clone()), ..StoreSpec::default() };
    store_at(address, layout, &spec)
}

/// The address that a `store` line gives, if it does.
pub(super) fn address_of(spec: &StoreSpec, host: &Host) -> Option<Result<Address>> {
    let from_variable = |name: &String| match host.var(name) {
        Some(value) => Address::read(&value.to_string_lossy(), host),
        None => Err(Error::Usage(format!("`{name}` is not set; set it to the address of the database"))),
    };
    spec.url.as_ref().map(|url| Address::read(url, host)).or_else(|| spec.url_env.as_ref().map(from_variable))
}

/// The store of this layout at `address`. Nothing is connected to.
pub(super) fn store_at(address: Address, layout: Arc<Layout>, spec: &StoreSpec) -> Result<LocatedStore> {
    let tables: Vec<_> = layout.databases.iter().filter_map(|database| database.sessions.clone()).collect();
    let needs_files = layout.files.iter().any(|line| line.role != FileRole::Side) || layout.lock.is_some();
    if needs_files || tables.is_empty() || tables.len() < layout.databases.len() {
        return Err(Error::Usage(format!(
            "the kind `{}` keeps a part of each session in files, so it cannot be in PostgreSQL; give it a path",
            spec.kind
        )));
    }
    let layout = without_files(Arc::unwrap_or_clone(layout));
    let store =
        Store::in_server(Server::new(address, &layout.databases, &spec.tables), layout.into(), spec.tables.clone());
    Ok(LocatedStore { store, spec: spec.clone(), trash: None, backups: None })
}

/// A layout as it is for a store in a server.
pub(super) fn without_files(layout: Layout) -> Layout {
    let mut layout = Layout { debris: Vec::new(), leftovers: Vec::new(), ..layout };
    if !std::mem::take(&mut layout.files).is_empty() {
        layout.survives.push("its files, since a store in PostgreSQL has no folder".to_owned());
    }
    layout
}
