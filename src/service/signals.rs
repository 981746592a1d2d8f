//! Signals, as flags that the threads look at.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::Result;
use crate::base::error::Context;

/// Makes SIGINT and SIGTERM set `stop`, and returns a flag that says one did. The same signal a
/// second time ends the process at once, in case an output is stuck.
pub(crate) fn stop_on_interrupt(stop: &Arc<AtomicBool>) -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, Arc::clone(stop))
            .and_then(|_| flag::register(signal, Arc::clone(&interrupted)))
            .at("catching signals")?;
    }
    let watched = Arc::clone(&interrupted);
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || arm_second_signal(&watched))
        .at("catching signals")?;
    Ok(interrupted)
}

/// `timeout` and `sudo` deliver one signal twice, so a second only counts after a pause.
fn arm_second_signal(interrupted: &Arc<AtomicBool>) {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(500));
    while !interrupted.load(std::sync::atomic::Ordering::Relaxed) {
        pause();
    }
    pause();
    for signal in [SIGINT, SIGTERM] {
        let _ = flag::register_conditional_default(signal, Arc::clone(interrupted));
    }
}

/// Returns a flag that SIGHUP sets.
pub(crate) fn hangups() -> Result<Arc<AtomicBool>> {
    let hangup = Arc::new(AtomicBool::new(false));
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGHUP, Arc::clone(&hangup)).at("catching signals")?;
    Ok(hangup)
}
