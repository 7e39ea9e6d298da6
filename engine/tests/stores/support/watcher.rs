//! A monitor that brings about faults.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use retain_engine::host::{Disk, Monitor, Step, Unwatched};

type Hook = Box<dyn FnMut(&Watcher, usize, Step) -> io::Result<()> + Send>;
type FreeSpace = Box<dyn Fn(&Path) -> u64 + Send + Sync>;

#[derive(Default)]
pub(crate) struct Watcher {
    steps: Mutex<Vec<Step>>,
    hook: Mutex<Option<Hook>>,
    free: OnceLock<FreeSpace>,
    cancelled: AtomicBool,
}

impl Watcher {
    /// Calls `act` before the step with this number, counting from 0.
    pub(crate) fn at(number: usize, act: impl FnOnce(&Self) -> io::Result<()> + Send + 'static) -> Arc<Self> {
        Self::once(move |at, _| at == number, act)
    }

    /// Calls `act` before the first step of this sort.
    pub(crate) fn before(step: Step, act: impl FnOnce(&Self) -> io::Result<()> + Send + 'static) -> Arc<Self> {
        Self::once(move |_, next| next == step, act)
    }

    fn once(
        is_due: impl Fn(usize, Step) -> bool + Send + 'static,
        act: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let mut act = Some(act);
        let hook: Hook =
            Box::new(move |watcher, at, step| act.take_if(|_| is_due(at, step)).map_or(Ok(()), |act| act(watcher)));
        Arc::new(Self { hook: Some(hook).into(), ..Self::default() })
    }

    /// Pretends that each disk has so many bytes free.
    pub(crate) fn with_free(free: impl Fn(&Path) -> u64 + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self::default()).and_free(free)
    }

    pub(crate) fn and_free(self: Arc<Self>, free: impl Fn(&Path) -> u64 + Send + Sync + 'static) -> Arc<Self> {
        self.free.get_or_init(|| Box::new(free));
        self
    }

    pub(crate) fn cancel(&self) -> io::Result<()> {
        self.cancelled.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Whether the rows went by a copy of those that stay, and not in place.
    pub(crate) fn saw_a_rewrite(&self) -> bool {
        self.steps().into_iter().find(|step| matches!(step, Step::Commit | Step::WriteBack)) == Some(Step::WriteBack)
    }

    /// The steps so far.
    pub(crate) fn steps(&self) -> Vec<Step> {
        self.steps.lock().unwrap().clone()
    }
}

impl Monitor for Watcher {
    fn cancelled(&self) -> bool {
        self.cancelled.load(Ordering::SeqCst)
    }

    fn before(&self, step: Step) -> io::Result<()> {
        let mut steps = self.steps.lock().unwrap();
        steps.push(step);
        self.hook.lock().unwrap().as_mut().map_or(Ok(()), |hook| hook(self, steps.len() - 1, step))
    }

    fn disk(&self, path: &Path) -> io::Result<Disk> {
        self.free.get().map_or_else(|| Unwatched.disk(path), |free| Ok(Disk { total: 1 << 40, free: free(path) }))
    }
}
