//! Starts a thread on another core than its parent's.
//!
//! Linux may queue a new thread behind its parent, and leave it there for tens of milliseconds
//! while other cores are idle. That is longer than it takes to compile a million entries.

/// The work of a new thread.
type Work<'a, T> = Box<dyn FnOnce() -> T + Send + 'a>;

/// Has `spawn` start a thread for `work`, and returns what `spawn` returns.
///
/// If the thread starts on the caller's core, it moves on by `steps` among the cores that it may
/// use, round and round. So give each of several threads a different number. No thread stays
/// pinned: the scheduler is free to move it again at once.
pub(crate) fn spawn_apart<'a, T, Handle>(
    steps: usize,
    work: impl FnOnce() -> T + Send + 'a,
    spawn: impl FnOnce(Work<'a, T>) -> Handle,
) -> Handle {
    let Some(route) = system::Route::from_this_core(steps) else {
        return spawn(Box::new(work));
    };
    let handle = spawn(Box::new(move || {
        route.follow();
        work()
    }));
    // A thread that is queued behind this one has to run before it can move.
    std::thread::yield_now();
    handle
}

#[cfg(target_os = "linux")]
mod system {
    use libc::cpu_set_t;

    /// A move from one core to another.
    pub struct Route {
        from: usize,
        to: usize,
    }

    impl Route {
        /// `None` if the steps lead back to this core, or the system doesn't tell its cores.
        pub fn from_this_core(steps: usize) -> Option<Self> {
            let from = this_core()?;
            let allowed = allowed_cores();
            let position = allowed.iter().position(|&core| core == from)?;
            let to = allowed[(position + steps) % allowed.len()];
            (to != from).then_some(Self { from, to })
        }

        /// Moves the calling thread, unless the scheduler has already put it on another core.
        pub fn follow(self) {
            let allowed = allowed_cores();
            if this_core() == Some(self.from) && allowed.contains(&self.to) {
                allow_only(&[self.to]);
                allow_only(&allowed);
            }
        }
    }

    fn this_core() -> Option<usize> {
        // SAFETY: this call takes no arguments, and touches no memory of ours.
        unsafe { libc::sched_getcpu() }.try_into().ok()
    }

    fn empty_set() -> cpu_set_t {
        // SAFETY: the set is an array of integers, for which zero is a valid value.
        unsafe { std::mem::zeroed() }
    }

    /// The numbers of the cores that the calling thread may use. It is empty if they are unknown.
    pub fn allowed_cores() -> Vec<usize> {
        let mut set = empty_set();
        // SAFETY: the call writes no more than the size that it is given.
        unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) };
        // SAFETY: the set has a bit for each of these numbers.
        let is_allowed = |&core: &usize| unsafe { libc::CPU_ISSET(core, &set) };
        (0..8 * size_of_val(&set)).filter(is_allowed).collect()
    }

    /// Limits the calling thread to some of [`allowed_cores`]. A refusal costs only speed.
    fn allow_only(cores: &[usize]) {
        let mut set = empty_set();
        for &core in cores {
            // SAFETY: the number came from a set of the same size.
            unsafe { libc::CPU_SET(core, &mut set) };
        }
        // SAFETY: the call reads no more than the size that it is given.
        unsafe { libc::sched_setaffinity(0, size_of_val(&set), &set) };
    }

    #[cfg(test)]
    mod tests {
        use super::*;
        use crate::base::cpu::spawn_apart;

        #[test]
        fn a_thread_may_use_all_its_cores_again_after_it_has_moved() {
            let before = allowed_cores();
            assert!(!before.is_empty());
            for steps in 0..8 {
                if let Some(route) = Route::from_this_core(steps) {
                    route.follow();
                }
                assert_eq!(allowed_cores(), before);
                let thread = spawn_apart(steps, allowed_cores, std::thread::spawn);
                assert_eq!(thread.join().unwrap(), before);
            }
        }
    }
}

/// Other systems are left to place threads by themselves.
#[cfg(not(target_os = "linux"))]
mod system {
    pub enum Route {}

    impl Route {
        pub fn from_this_core(_steps: usize) -> Option<Self> {
            None
        }

        pub fn follow(self) {}
    }
}
