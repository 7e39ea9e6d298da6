//! Settings of the whole process.

/// Reserves what would be slow to get once threads are running. Call it before any is started.
pub fn prepare_process() {
    reserve_descriptors();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    reserve_heap();
}

/// Linux starts with room for 64 descriptors. Each time that threads outgrow it, they wait for 10 ms or more.
fn reserve_descriptors() {
    // Under a lower limit this fails, and the table grows later.
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 1000));
}

/// By default glibc grows each thread's heap a few pages at a time and gives them straight back, which costs a run on
/// small stores a few percent of its time.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn reserve_heap() {
    // Setting the first stops glibc from raising the second by itself.
    for (setting, bytes) in [(libc::M_TOP_PAD, 16 << 20), (libc::M_MMAP_THRESHOLD, 4 << 20)] {
        #[expect(unsafe_code, reason = "only glibc itself has these settings")]
        // SAFETY: it takes two integers, and glibc locks its own state.
        unsafe {
            libc::mallopt(setting, bytes)
        };
    }
}
