//! The variables that say where stores and their agents' settings are, for a run that starts with none.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::Job;
use crate::agents::agents;
use crate::host::Host;
use crate::layout::Area;

impl Job {
    /// Each of them that is set, for every built-in kind and for the policy's layouts. A folder is made absolute.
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
