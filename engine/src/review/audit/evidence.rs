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
        let hash = blake3::hash(file);
        match parse(file) {
            Ok((link, summary)) => self.change(|all| all.add(place, hash, link, summary)),
            Err(error) => self.add_unreadable(place, &error),
        }
    }

    /// Adds a file that should be a receipt, and cannot be read.
    pub fn add_unreadable(&self, place: &str, why: &dyn std::fmt::Display) {
        let problem = Problem::new(Fault::Unreadable, place, format!("it cannot be read: {why}"));
        self.change(|all| all.problems.push(problem));
    }

    /// Adds a store's own receipts, and its record of where their chain ends.
    pub fn add_outbox(&self, outbox: &Outbox) {
        let folder = outbox.folder().display().to_string();
        match outbox.tip() {
            Ok(tip) => self.change(|all| all.tips.extend(tip.map(|tip| (folder.clone(), tip)))),
            Err(error) => self.add_unreadable(&folder, &error),
        }
        for name in outbox.names() {
            let place = format!("{folder}/{name}");
            match outbox.read(name) {
                Ok(file) => self.add(&place, &file),
                Err(error) => self.add_unreadable(&place, &error),
            }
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
