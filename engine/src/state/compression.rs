//! How bundles are compressed, and how small that is likely to make them.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use zstd::zstd_safe::{CCtx, CParameter, ResetDirective};

/// Level 3 is zstd's default. Its window is wide enough to notice that an event log repeats the transcript.
const LEVEL: i32 = 3;

/// A family of this size can repeat itself, as with a pasted image, from further back than that window reaches.
const LONG_RANGE_FROM: u64 = 4 << 20;

/// 64 MiB. `zstd -d` opens twice that with no flag, but the window is also memory, to write and to read.
const MAX_WINDOW_LOG: u32 = 26;

/// With an entry in its table for each 32 bytes of the window, zstd still finds an image from the window's far end.
/// Its long-distance mode finds hardly more, and costs one more pass over every byte.
const SPAN_OF_ENTRY_LOG: u32 = 5;

/// Held while a wide window is filled, so that memory does not grow with the number of cores.
pub(super) struct WideWindow(#[expect(dead_code, reason = "it is only held")] MutexGuard<'static, ()>);

thread_local! {
    /// Whether this thread has the turn. It then needs no second one to read the bundle that it copies.
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

impl Drop for WideWindow {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}

impl WideWindow {
    /// Waits for its turn, if a family of so many bytes is matched at long range.
    fn for_family(bytes: u64) -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        (bytes >= LONG_RANGE_FROM && !HAS_TURN.replace(true))
            .then(|| Self(TURN.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Waits for its turn, if the frame in `file` has a wide window. The sixth byte of a streamed frame gives that.
    pub(super) fn for_frame(mut file: impl Read) -> Option<Self> {
        let mut header = [0; 6];
        let Ok(()) = file.read_exact(&mut header) else { return None };
        Self::for_family(1 << (10 + (header[5] >> 3)))
    }
}

/// Reused from bundle to bundle: setting one up costs more than compressing a small family.
pub(crate) struct Compressor(CCtx<'static>);

impl Default for Compressor {
    fn default() -> Self {
        Self(CCtx::create())
    }
}

impl Compressor {
    /// Begins the frame of a family of about so many bytes. The window must be held until the frame ends.
    pub(super) fn begin<W: Write>(
        &mut self,
        out: W,
        bytes: u64,
    ) -> io::Result<(zstd::Encoder<'_, W>, Option<WideWindow>)> {
        let window = WideWindow::for_family(bytes);
        let mut encoder = if window.is_some() {
            // With a context of its own, so that the window's memory is given back.
            let mut encoder = zstd::Encoder::new(out, LEVEL)?;
            let window_log = (bytes.ilog2() + 1).min(MAX_WINDOW_LOG);
            encoder.window_log(window_log)?;
            encoder.set_parameter(CParameter::HashLog(window_log - SPAN_OF_ENTRY_LOG))?;
            encoder
        } else {
            let reset = self.0.reset(ResetDirective::SessionOnly);
            reset.map_err(|code| io::Error::other(zstd::zstd_safe::get_error_name(code)))?;
            let mut encoder = zstd::Encoder::with_context(out, &mut self.0);
            encoder.set_parameter(CParameter::CompressionLevel(LEVEL))?;
            encoder
        };
        encoder.include_checksum(true)?;
        Ok((encoder, window))
    }
}

/// Counts what is written to it.
struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Compresses the start of a family as its bundle would, and keeps nothing but the size.
pub(crate) struct Trial<'a> {
    encoder: zstd::Encoder<'a, Counter>,
    _window: Option<WideWindow>,
    /// The size of the whole family.
    bytes: u64,
    allowance: u64,
    read: u64,
    /// What had been written when half of the allowance was read.
    halfway: Option<u64>,
}

impl<'a> Trial<'a> {
    /// It reads at most `allowance` of a family's `bytes`.
    pub(crate) fn new(compressor: &'a mut Compressor, bytes: u64, allowance: u64) -> io::Result<Self> {
        let (encoder, _window) = compressor.begin(Counter(0), bytes)?;
        Ok(Self { encoder, _window, bytes, allowance, read: 0, halfway: None })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.read >= self.allowance
    }

    pub(crate) fn add(&mut self, content: &mut dyn Read) -> io::Result<()> {
        if self.halfway.is_none() {
            self.read += io::copy(&mut content.take(self.allowance / 2 - self.read), &mut self.encoder)?;
            if self.read < self.allowance / 2 {
                return Ok(());
            }
            self.encoder.flush()?;
            self.halfway = Some(self.encoder.get_ref().0);
        }
        self.read += io::copy(&mut content.take(self.allowance - self.read), &mut self.encoder)?;
        Ok(())
    }

    /// The likely size of all of the family. What was not read counts like the second half of what was: the first half
    /// had nothing to repeat.
    pub(crate) fn finish(self) -> io::Result<u64> {
        let halfway = self.halfway.filter(|_| self.is_full());
        let Counter(written) = self.encoder.finish()?;
        let rate = halfway.map_or(0.0, |halfway| (written - halfway) as f64 / (self.allowance / 2) as f64);
        Ok(written + (self.bytes.saturating_sub(self.read) as f64 * rate) as u64)
    }
}
