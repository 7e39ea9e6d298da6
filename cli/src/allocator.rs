//! Settings of the system's allocator.

/// By default glibc grows each thread's heap a few pages at a time and gives them straight back. A run on small stores
/// then spends a twentieth of its time in those calls. Memory that is reserved and never touched costs nothing.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) fn reserve_ahead() {
    // Setting the first stops glibc from raising the second by itself.
    for (setting, bytes) in [(libc::M_TOP_PAD, 16 << 20), (libc::M_MMAP_THRESHOLD, 4 << 20)] {
        #[expect(unsafe_code, reason = "only glibc itself has these settings")]
        // SAFETY: it takes two integers, and no other thread has been started.
        unsafe {
            libc::mallopt(setting, bytes)
        };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn reserve_ahead() {}
