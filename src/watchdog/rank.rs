//! One rank's part: showing that it waits, and running the machine's watchdog if that falls to it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::machines::{Machine, Machines};
use super::thread::{self, Duty};
use crate::config::{Config, OnHang};
use crate::error::{Error, Result};
use crate::segment::recorder::{self, NUMBER, Recorder, WAITED_AT};
use crate::segment::{Member, sys};
use crate::wait::Effort;

/// An idle rank judges this often whether it only waits, in milliseconds.
const INTERVAL_MS: u64 = 200;

/// A rank's hold on the watchdog.
pub struct Watchdog {
    member: Arc<Member>,
    recorder: Recorder,
    timeout_ms: u64,
    on_hang: OnHang,
    /// Whether the rank starts the thread by itself, which it must not if that would see only a part of the job.
    may_start: bool,
    effort: Option<Effort>,
    running: Option<AssertUnwindSafe<(Arc<Duty>, sys::JoinHandle<()>)>>,
}

impl Watchdog {
    pub(crate) fn new(member: &Arc<Member>, config: &Config) -> Self {
        Self {
            member: Arc::clone(member),
            recorder: recorder::of(member, member.rank()),
            timeout_ms: config.hang_timeout.as_millis().min(1 << 60) as u64,
            on_hang: config.on_hang,
            may_start: !config.other_transports && config.on_hang != OnHang::Ignore,
            effort: None,
            running: None,
        }
    }

    /// Notes that the rank has found nothing to do at `now`. It waits if it `is_blocked`, or has not computed
    /// since the last time. Once its wait `is_long`, the machine must have a watchdog.
    pub(crate) fn note_idle(
        &mut self,
        now: u64,
        is_long: bool,
        is_blocked: impl FnOnce() -> bool,
        effort: impl FnOnce() -> Effort,
    ) {
        if self.effort.is_some_and(|before| now.saturating_sub(before.at) < INTERVAL_MS) {
            return;
        }
        let after = effort();
        let only_polls = self
            .effort
            .replace(after)
            .is_some_and(|before| !after.has_computed_since(before, Duration::MAX));
        if only_polls || is_blocked() {
            self.recorder[WAITED_AT].store(now, Relaxed);
        }
        // A rank that cannot start a thread leaves the post to another, when its claim has lapsed.
        if is_long
            && self.may_start
            && self.running.as_ref().is_none_or(|running| running.1.is_finished())
        {
            let _ = self.start(None, || {});
        }
    }

    /// Starts the machine's watchdog, unless it has one or is to have none. To end the job it calls `abort`, and
    /// exits if that returns.
    pub fn start(
        &mut self,
        mut others: Option<Box<dyn Machines>>,
        abort: impl Fn() + Send + Sync + 'static,
    ) -> Result<()> {
        let now = sys::coarse_millis();
        if self.on_hang == OnHang::Ignore
            || !thread::claim(&thread::post(&self.member), now, self.timeout_ms)
        {
            return Ok(());
        }
        self.stop();
        let machine = Arc::new(Machine::new(&self.member)?);
        if let Some(others) = &mut others {
            others
                .serve(Arc::clone(&machine))
                .map_err(|cause| Error::os("start a thread", cause))?;
        }
        let end_job: Box<dyn Fn() + Send + Sync> = Box::new(move || {
            abort();
            // SAFETY: the call takes no pointers. Unlike `exit`, it runs nothing that might wait for other ranks.
            unsafe { nix::libc::_exit(1) }
        });
        let duty = Arc::new(Duty {
            member: Arc::clone(&self.member),
            machine,
            others,
            timeout: self.timeout_ms,
            end_job: (self.on_hang == OnHang::Abort).then_some(end_job),
            is_over: AtomicBool::new(false),
        });
        let theirs = Arc::clone(&duty);
        let thread = sys::spawn("shmfifo-hang", move || theirs.run(now));
        let thread = thread.map_err(|cause| Error::os("start a thread", cause))?;
        self.running = Some(AssertUnwindSafe((duty, thread)));
        Ok(())
    }

    /// Gives the rank its `number` among the whole job's `ranks`, keeps the `names` for its recorded calls, and returns the
    /// recorder, which lasts as long as the endpoint.
    pub fn recorder(&self, (number, ranks): (u32, u32), names: &str) -> Result<&[AtomicU64]> {
        if !recorder::write_names(&self.member, names) {
            return Err(Error::Argument {
                why: "the names of calls have more than 3,072 bytes".into(),
            });
        }
        self.recorder[NUMBER].store((u64::from(ranks) << 32) + u64::from(number) + 1, Relaxed);
        Ok(&self.recorder[..])
    }

    fn stop(&mut self) {
        let Some(AssertUnwindSafe((duty, thread))) = self.running.take() else { return };
        if self.member.require_unforked().is_err() {
            // A child has no such threads, and shares its parent's socket.
            return std::mem::forget((duty, thread));
        }
        duty.is_over.store(true, Relaxed);
        thread.thread().unpark();
        // It may be waiting for another machine, and then ends by itself.
        if duty.others.is_none() {
            let _ = thread.join();
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
    }
}
