//! Copies of receipts, in a folder or a bucket: delivering them, and reading them back for an audit.

mod aws;
mod bucket;
mod folder;

use std::sync::Mutex;
use std::thread;

use anyhow::{Context as _, Result};
use retain_engine::policy::Destination;
use retain_engine::review::Evidence;
use retain_engine::{Host, Job, Outbox};

pub(crate) use self::aws::lasting_variables;
use self::bucket::Bucket;
use self::folder::Folder;
use crate::console::exit::warn;
use crate::render::words::counted;

/// A place that takes each key once.
trait Archive: Sync {
    /// Stores `content`. A key that is there already stays as it is, and that is a success.
    fn put(&self, key: &str, content: &[u8]) -> Result<()>;

    /// Whether it is known to have no copy of the receipt with this key, whatever the hash.
    fn lacks(&self, key: &str) -> bool;

    /// Every key.
    fn keys(&self) -> Result<Vec<String>>;

    fn get(&self, key: &str) -> Result<Vec<u8>>;

    /// How many keys are worth reading at once.
    fn readers(&self) -> usize;
}

fn open(destination: &Destination, host: &Host) -> Result<Box<dyn Archive>> {
    Ok(match destination {
        Destination::Folder(path) => Box::new(Folder(path.clone())),
        Destination::Bucket { name, prefix } => Box::new(Bucket::open(name, prefix, host)?),
    })
}

/// Sends each `receipts` line the receipts that it lacks. A failure is a warning, since a later run tries again.
pub(crate) fn deliver(job: &Job, host: &Host) {
    for destination in job.destinations() {
        if let Err(error) = deliver_to(destination, job, host) {
            let waiting = counted(waiting_for(destination, job), "receipt");
            warn(&error.context(format!("the next run tries again to deliver {waiting} to `{destination}`")));
        }
    }
}

/// How many deliveries are still to be made.
pub(crate) fn undelivered(job: &Job) -> u64 {
    job.destinations().iter().map(|destination| waiting_for(destination, job)).sum()
}

fn waiting_for(destination: &Destination, job: &Job) -> u64 {
    job.outboxes().flatten().map(|outbox| outbox.waiting_for(&destination.to_string()).len() as u64).sum()
}

/// Stops at the destination's first failure, so that a server that hangs costs one timeout.
fn deliver_to(destination: &Destination, job: &Job, host: &Host) -> Result<()> {
    let (archive, name) = (open(destination, host)?, destination.to_string());
    let or_warn =
        |error: retain_engine::Error| warn(&anyhow::Error::from(error).context("a receipt was not delivered"));
    for outbox in job.outboxes().filter_map(|outbox| outbox.map_err(or_warn).ok()) {
        let mut arrived = Vec::new();
        let mut waiting = to_send(&outbox, &name, &*archive).into_iter().take_while(|_| !host.monitor.cancelled());
        let sent = waiting.try_for_each(|receipt| match outbox.read(receipt) {
            Ok(file) => archive.put(&Outbox::key(receipt, &file), &file).map(|()| arrived.push(receipt)),
            Err(error) => {
                or_warn(error);
                Ok(())
            }
        });
        if !arrived.is_empty() {
            outbox.mark_delivered(&name, &arrived).unwrap_or_else(|error| warn(&error.into()));
        }
        sent?;
    }
    Ok(())
}

/// The receipts that have not arrived, or all of them if the last that did is not there. While a share is not mounted,
/// they arrive in the folder below it.
fn to_send<'a>(outbox: &'a Outbox, destination: &str, archive: &dyn Archive) -> Vec<&'a str> {
    let waiting = outbox.waiting_for(destination);
    let all = outbox.names().iter().map(String::as_str);
    let is_lost = |name| outbox.read(name).is_ok_and(|file| archive.lacks(&Outbox::key(name, &file)));
    if all.clone().rfind(|name| !waiting.contains(name)).is_some_and(is_lost) { all.collect() } else { waiting }
}

/// Adds every receipt at `source` to `evidence`.
pub(crate) fn gather(source: &Destination, evidence: &Evidence, host: &Host) -> Result<()> {
    let read_all = || {
        let archive = open(source, host)?;
        let name = source.to_string();
        let keys: Vec<_> = archive.keys()?.into_iter().filter(|key| Outbox::is_receipt(key)).collect();
        if keys.is_empty() {
            evidence.add_empty(&name);
        }
        let keys = Mutex::new(keys.into_iter());
        let next = || keys.lock().ok()?.next();
        let read = || {
            while let Some(key) = next() {
                let place = format!("{}/{key}", name.trim_end_matches('/'));
                evidence.add(&place, &archive.get(&key).with_context(|| format!("at `{key}`"))?);
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let readers: Vec<_> = (0..archive.readers()).map(|_| scope.spawn(read)).collect();
            readers
                .into_iter()
                .try_for_each(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    };
    read_all().with_context(|| format!("cannot read the receipts in `{source}`"))
}
