//! Where helpers come from.

#[cfg(not(feature = "rayon"))]
pub use anydnn_kernels::Serial as Threads;

/// The rayon pool that the caller is in, or else the global one.
///
/// Helpers are spawned and never joined: a thread that waits in rayon runs other callers' tasks, and
/// so would run their code inside ours, perhaps under the user's lock.
#[cfg(feature = "rayon")]
pub struct Threads;

#[cfg(feature = "rayon")]
impl anydnn_kernels::ThreadPool for Threads {
    fn threads(&self) -> usize {
        rayon::current_num_threads()
    }

    fn fork(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        use anydnn_kernels::Team;
        thread_local! {
            // A thread belongs to one pool for life, so its team's helpers are all from that.
            static TEAM: Team = Team::new(|helper| rayon::spawn(|| helper.serve()));
        }
        // A thread that is ending may have lost its team.
        TEAM.try_with(|team| team.fork(workers, job)).unwrap_or_else(|_| job(0));
    }
}
