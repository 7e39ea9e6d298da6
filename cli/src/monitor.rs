//! Progress on a terminal, and Ctrl-C.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use retain_engine::host::Monitor;
use signal_hook::consts::{SIGINT, SIGTERM};

/// Shows what the engine is doing on standard error, and tells it when to stop.
#[derive(Default)]
pub(crate) struct Terminal {
    bar: Mutex<Option<ProgressBar>>,
    stop: Arc<AtomicBool>,
}

impl Terminal {
    /// From now on Ctrl-C stops the run at the next safe point. A second one ends the process, which is safe too.
    pub(crate) fn catch_interrupts(&self) -> io::Result<()> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&self.stop))?;
            signal_hook::flag::register(signal, Arc::clone(&self.stop))?;
        }
        Ok(())
    }

    /// Takes the progress line off the screen, so that something else can be printed.
    pub(crate) fn clear(&self) {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner).take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Monitor for Terminal {
    fn progress(&self, task: &str, done: u64, total: u64) {
        let mut bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        if bar.is_none() && io::stderr().is_terminal() {
            let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
            let spinner = ProgressBar::new_spinner().with_style(style);
            spinner.enable_steady_tick(Duration::from_millis(120));
            *bar = Some(spinner);
        }
        if let Some(bar) = &*bar {
            // Work that is done in one piece would stand at 0% until its end.
            let percent = done.saturating_mul(100).checked_div(total).filter(|_| done > 0);
            let percent = percent.map_or_else(String::new, |percent| format!(" {percent}%"));
            bar.set_message(format!("{}{percent}", crate::render::plain(task)));
        }
    }

    fn cancelled(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
