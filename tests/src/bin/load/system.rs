//! System calls that the workloads need.

use pathwarden_policies::Reservation;
use rustix::time::ClockId;
use std::time::Duration;

/// Takes page faults now, and asks for timers as exact as SCHED_DEADLINE's.
pub fn settle_in() {
    let locked = rustix::mm::mlockall(rustix::mm::MlockAllFlags::CURRENT);
    // Only root's loads are timed, and another user may not lock this much.
    assert!(locked.is_ok() || !rustix::process::geteuid().is_root());
    rustix::thread::set_current_timer_slack(1.try_into().ok()).unwrap();
}

pub fn cpu_time() -> Duration {
    rustix::time::clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

pub fn sleep_until(time: Duration) {
    while rustix::thread::clock_nanosleep_absolute(ClockId::Monotonic, &time.try_into().unwrap()).is_err() {}
}

/// Runs `work` in a child, which then exits. The caller must have no other threads.
pub fn fork(work: impl FnOnce()) {
    // SAFETY: with one thread, the child's copy of the process is whole.
    if unsafe { libc::fork() } == 0 {
        work();
        // SAFETY: this takes no pointer, and skips the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
}

pub fn use_sched_deadline(Reservation { budget, period, .. }: Reservation) {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_DEADLINE as u32,
        sched_flags: 0,
        sched_nice: 0,
        sched_priority: 0,
        sched_runtime: budget.as_nanos() as u64,
        sched_deadline: period.as_nanos() as u64,
        sched_period: period.as_nanos() as u64,
    };
    // SAFETY: the structure is whole, and the kernel only reads it.
    let failed = unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    assert_eq!(failed, 0, "SCHED_DEADLINE: {}", std::io::Error::last_os_error());
}
