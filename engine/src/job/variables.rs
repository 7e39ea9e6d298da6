//! The variables that say where stores and their agents' settings are, for a run that starts with none.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::Job;
use crate::agents::agents;
use crate::host::Host;
use crate::layout::Area;
use crate::postgres;

impl Job {
    /// The names of those that say which server a store is in, and how to get in. They can hold a password.
    pub fn server_variables(&self) -> Vec<&str> {
        let stores = &self.policy.stores;
        let has_server = stores.iter().any(|spec| spec.url.is_some() || spec.url_env.is_some());
        let named = stores.iter().filter_map(|spec| spec.url_env.as_deref());
        postgres::variables().filter(|_| has_server).map(|name| -> &str { name }).chain(named).collect()
    }

    /// Each that is set and is about a folder or a file, for every built-in kind and for the policy's layouts. A folder is
    /// made absolute.
    pub fn store_variables(&self, host: &Host) -> BTreeMap<String, OsString> {
        let built_in: Vec<_> = agents().map(|agent| agent.layout()).collect();
        let mut folders = Vec::from_iter(agents().flat_map(|agent| agent.adapter.variables()).copied());
        let mut databases = Vec::new();
        for layout in built_in.iter().map(AsRef::as_ref).chain(&self.policy.layouts) {
            let places = layout.homes.iter().map(|home| &home.folder).chain(layout.roots.iter().map(|it| &it.folder));
            folders.extend(places.flat_map(|place| place.variables()));
            folders.extend(layout.split_by.iter().map(String::as_str));
            folders.extend(layout.debris.iter().filter_map(|line| match &line.area {
                Area::Temp(variable) => variable.as_deref(),
                Area::Data => None,
            }));
            databases.extend(layout.homes.iter().filter_map(|home| home.database.as_deref()));
        }
        let folders = folders.into_iter().filter_map(|name| Some((name, host.path_var(name)?.into_os_string())));
        // These start at a data directory, and not at the working directory.
        let databases = databases.into_iter().filter_map(|name| Some((name, host.var(name)?.to_owned())));
        folders.chain(databases).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
