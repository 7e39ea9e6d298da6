//! Families, laid out so that each one, and each subtree in it, is a slice. Nothing here recurses.

use std::ops::Range;

use rayon::prelude::*;

use crate::session::{Inventory, LinkKind};

pub(super) struct Families {
    /// Every session, each before those below it.
    order: Vec<usize>,
    /// For each session, where it and those below it are in `order`.
    subtree: Vec<Range<usize>>,
    /// For each session, the index of its family in `roots`.
    family: Vec<usize>,
    /// For each session but a root, whether its subtree hangs only by a `subagent-of` link and so can go alone.
    detachable: Vec<bool>,
    pub(super) roots: Vec<usize>,
}

impl Families {
    pub(super) fn new(inventory: &Inventory) -> Self {
        let count = inventory.sessions.len();
        let ties: Vec<_> = (0..count).into_par_iter().flat_map_iter(|child| ties(inventory, child)).collect();
        let mut parents = vec![None; count];
        let mut detachable = vec![true; count];
        let mut extra = Vec::new();
        for (child, parent, kind) in ties {
            detachable[child] &= kind == LinkKind::SubagentOf;
            if *parents[child].get_or_insert(parent) != parent {
                extra.push((child, parent));
            }
        }
        break_cycles(&mut parents, &mut detachable);
        let mut families = Self::lay_out(&parents, detachable);
        if !extra.is_empty() {
            families.join(&extra, &mut parents);
            families = Self::lay_out(&parents, families.detachable);
        }
        families
    }

    /// The session and those below it.
    pub(super) fn members(&self, session: usize) -> &[usize] {
        &self.order[self.subtree(session)]
    }

    /// The sessions right below one.
    pub(super) fn children(&self, session: usize) -> impl Iterator<Item = usize> {
        let Range { start, end } = self.subtree(session);
        let at = move |place: usize| (place < end).then(|| self.order[place]);
        std::iter::successors(at(start + 1), move |child| at(self.subtree[*child].end))
    }

    pub(super) fn subtree(&self, session: usize) -> Range<usize> {
        self.subtree[session].clone()
    }

    pub(super) fn order(&self) -> &[usize] {
        &self.order
    }

    pub(super) fn family_of(&self, session: usize) -> usize {
        self.family[session]
    }

    pub(super) fn root_of(&self, session: usize) -> usize {
        self.roots[self.family[session]]
    }

    pub(super) fn is_detachable(&self, session: usize) -> bool {
        self.detachable[session]
    }

    fn lay_out(parents: &[Option<usize>], detachable: Vec<bool>) -> Self {
        let count = parents.len();
        let mut children: Vec<_> = (0..count).filter_map(|child| Some((parents[child]?, child))).collect();
        children.sort_unstable();
        let roots: Vec<_> = (0..count).filter(|session| parents[*session].is_none()).collect();
        let mut order = Vec::with_capacity(count);
        let mut subtree = vec![0..0; count];
        let mut family = vec![0; count];
        let mut pending = Vec::new();
        for (index, root) in roots.iter().enumerate() {
            pending.push(*root);
            while let Some(session) = pending.pop() {
                subtree[session] = order.len()..order.len() + 1;
                family[session] = index;
                order.push(session);
                let from = &children[children.partition_point(|(parent, _)| *parent < session)..];
                let own = from.iter().take_while(|(parent, _)| *parent == session).count();
                pending.extend(from[..own].iter().rev().map(|(_, child)| child));
            }
        }
        for &session in order.iter().rev() {
            if let Some(parent) = parents[session] {
                subtree[parent].end = subtree[parent].end.max(subtree[session].end);
            }
        }
        Self { order, subtree, family, detachable, roots }
    }

    /// Merges the trees that second parents tie together, under the lowest root. No part of those can go alone.
    fn join(&mut self, extra: &[(usize, usize)], parents: &mut [Option<usize>]) {
        let mut leaders: Vec<_> = (0..self.roots.len()).collect();
        let mut tangled = vec![false; self.roots.len()];
        for &(child, parent) in extra {
            let [one, other] = [child, parent].map(|session| {
                let mut family = self.family[session];
                tangled[family] = true;
                while leaders[family] != family {
                    leaders[family] = leaders[leaders[family]];
                    family = leaders[family];
                }
                family
            });
            if one != other {
                leaders[one.max(other)] = one.min(other);
                parents[self.roots[one.max(other)]] = Some(self.roots[one.min(other)]);
            }
        }
        for (detachable, family) in self.detachable.iter_mut().zip(&self.family) {
            *detachable &= !tangled[*family];
        }
    }
}

/// The links from `child` to other sessions of its family.
fn ties(inventory: &Inventory, child: usize) -> impl Iterator<Item = (usize, usize, LinkKind)> {
    let links = inventory.sessions[child].links.iter().filter(|link| link.kind != LinkKind::Needs);
    links.filter_map(move |link| Some((child, inventory.position(&link.to).filter(|to| *to != child)?, link.kind)))
}

/// Makes the lowest id of each cycle a root. Each member of a cycle is above all the others, so none can go alone.
fn break_cycles(parents: &mut [Option<usize>], detachable: &mut [bool]) {
    let mut reached_from = vec![None; parents.len()];
    for start in 0..parents.len() {
        let mut at = Some(start);
        while let Some(session) = at.filter(|session| reached_from[*session].is_none()) {
            reached_from[session] = Some(start);
            at = parents[session];
        }
        if let Some(entry) = at.filter(|session| reached_from[*session] == Some(start)) {
            let cycle = std::iter::successors(Some(entry), |session| parents[*session].filter(|next| *next != entry));
            let lowest = cycle.inspect(|session| detachable[*session] = false).min().unwrap_or(entry);
            parents[lowest] = None;
        }
    }
}
