//! Progress on a terminal, and Ctrl-C.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};
use retain_engine::host::Monitor;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

static CAN_DRAW: LazyLock<bool> =
    LazyLock::new(|| io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb"));

/// Shows what the engine is doing on standard error, and tells it when to stop.
#[derive(Default)]
pub(crate) struct Terminal(Arc<Shared>);

#[derive(Default)]
struct Shared {
    bar: Mutex<Option<ProgressBar>>,
    is_listening: AtomicBool,
    stops_gently: AtomicBool,
    stop: AtomicBool,
    is_paging: AtomicBool,
}

impl Shared {
    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nothing is drawn again while the guard lives.
    fn erase(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        let mut bar = self.bar();
        if let Some(shown) = bar.take() {
            shown.finish_and_clear();
        }
        bar
    }

    /// Asks a run to stop, the first time that one can. Otherwise the signal ends the process as usual.
    fn answer(&self, signal: i32) {
        if signal == SIGINT && self.is_paging.load(Ordering::Relaxed) {
            return;
        }
        if !self.stops_gently.load(Ordering::Relaxed) || self.stop.swap(true, Ordering::Relaxed) {
            let _blank = self.erase();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }
}

impl Terminal {
    /// From now on Ctrl-C stops the run at the next safe point. A second one ends the process, which is safe too.
    pub(crate) fn catch_interrupts(&self) -> io::Result<()> {
        self.0.stops_gently.store(true, Ordering::Relaxed);
        self.listen()
    }

    /// From now on Ctrl-C does nothing to retain. If it ended, its pager and the shell would both read the keyboard.
    pub(super) fn leave_interrupts_to_the_pager(&self) -> io::Result<()> {
        self.0.is_paging.store(true, Ordering::Relaxed);
        self.listen()
    }

    /// Takes the progress line off the screen, so that something else can be printed.
    pub(crate) fn clear(&self) {
        drop(self.0.erase());
    }

    fn listen(&self) -> io::Result<()> {
        if !self.0.is_listening.swap(true, Ordering::Relaxed) {
            let mut signals = Signals::new([SIGINT, SIGTERM])?;
            let shared = Arc::clone(&self.0);
            std::thread::spawn(move || signals.forever().for_each(|signal| shared.answer(signal)));
        }
        Ok(())
    }
}

impl Monitor for Terminal {
    fn progress(&self, task: &str, done: u64, total: u64) {
        if !*CAN_DRAW || self.listen().is_err() {
            return;
        }
        // Work that is done in one piece would stand at 0% until its end.
        let percent = done.saturating_mul(100).checked_div(total).filter(|_| done > 0);
        let percent = percent.map_or_else(String::new, |percent| format!(" {percent}%"));
        self.0.bar().get_or_insert_with(spinner).set_message(format!("{}{percent}", crate::render::plain(task)));
    }

    fn cancelled(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed)
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let target = ProgressDrawTarget::term_like_with_hz(Box::new(OneLine), 20);
    let spinner = ProgressBar::with_draw_target(None, target).with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

/// The line of standard error that the cursor is on. indicatif's own terminal pads it to the screen's edge, where the
/// echo of Ctrl-C wraps and leaves it behind.
#[derive(Debug)]
struct OneLine;

impl TermLike for OneLine {
    fn width(&self) -> u16 {
        1000
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        // Wrapping is off meanwhile, so that a long line is cut.
        io::stderr().write_all(format!("\x1b[?7l{}\x1b[?7h", text.trim_end()).as_bytes())
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn clear_line(&self) -> io::Result<()> {
        io::stderr().write_all(b"\r\x1b[K")
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }
}
