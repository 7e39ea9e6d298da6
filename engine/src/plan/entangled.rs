//! Rows that sessions of several leaving families claim. Each is marked for one, and a bundle must not lack any.

use foldhash::HashSet;

use crate::database::{Database, Footprint};
use crate::decide::Verdicts;
use crate::error::Result;
use crate::policy::Action;
use crate::session::SessionIdx;
use crate::sql::{Blocked, Contested, OwnerNumber};
use crate::store::survey::Survey;
use crate::syntax::quote;

/// The sessions that must stay so that each trashed one has all its rows in its bundle. `footprint` is of all `leaving`.
pub(super) fn blocked(
    survey: &Survey,
    database: &Database,
    footprint: &Footprint,
    leaving: &[SessionIdx],
    verdicts: &Verdicts,
) -> Result<Vec<Blocked>> {
    let verdict = |owner: OwnerNumber| &verdicts.sessions[owner as usize];
    let is_trashed = |owner| verdict(owner).fate.action() == Action::Trash;
    if !leaving.iter().any(|at| is_trashed(at.raw())) {
        return Ok(Vec::new());
    }

    let mut blocked = Vec::new();
    for Contested { edge, holders } in footprint.contested()? {
        let loses = |(holder, taker): &(_, Option<_>)| {
            is_trashed(*holder) && taker.is_none_or(|taker| verdict(taker).family != verdict(*holder).family)
        };
        let owners: Vec<_> = holders.into_iter().filter(loses).map(|(holder, _)| holder).collect();
        let table = database.label(&edge.table.name);
        let reason = format!(
            "it shares rows of `{table}` with another session, and its bundle would lack them; add `shared=#true` to \
             the line `rows {}`",
            quote(&edge.table.name)
        );
        blocked.extend((!owners.is_empty()).then_some(Blocked { owners, table, reason, remedy: None }));
    }

    // To a family that is deleted, one that is trashed is like one that stays: its rows are not the cascade's to take.
    let deleted = leaving.iter().filter(|at| !is_trashed(at.raw()));
    let families: HashSet<_> = deleted.map(|at| verdict(at.raw()).family).collect();
    if !families.is_empty() && footprint.may_cross() {
        let members = leaving.iter().filter(|at| families.contains(&verdict(at.raw()).family));
        let ids = members.flat_map(|at| survey.ids_leaving(database, *at).map(|id| (at.raw(), id)));
        blocked.extend(database.footprint_of_removal(ids, false, &[])?.blocked_by_survivors()?);
    }
    Ok(blocked)
}
