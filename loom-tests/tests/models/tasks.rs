//! Async tasks that share a rank are all woken, though the watcher's thread wakes only one.
//!
//! No timeout ends that thread's wait for an answer here, so these also show that one always comes.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::sync::{Condvar, Mutex};
use loom_tests::Tasks;

use crate::explore;
use crate::rank::{Rank, SMALL, finish, ranks};
use crate::waking::{Start, awake, busy};

/// The tasks that are ready to be polled.
type Executor = Arc<(Mutex<Vec<u32>>, Condvar)>;

struct Task(u32, Executor);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.1.0.lock().unwrap().push(self.0);
        self.1.1.notify_one();
    }
}

/// Runs tasks as the message layer does, of which number n waits for rank 1's next n + 1 sends.
fn run(rank: &mut Rank, count: u32) {
    let (tasks, before) = (Tasks::of(&rank.endpoint), u32::from(rank.received[1]));
    let has_come = |rank: &Rank, id| u32::from(rank.received[1]) > before + id;
    let executor = Arc::new((Mutex::new(Vec::from_iter(0..count)), Condvar::new()));
    let mut unfinished = Vec::from_iter(0..count);
    while !unfinished.is_empty() {
        let mut ready = executor.0.lock().unwrap();
        let Some(id) = ready.pop() else {
            drop(executor.1.wait(ready));
            continue;
        };
        drop(ready);
        if !unfinished.contains(&id) {
            continue;
        }
        rank.poll();
        if has_come(rank, id) {
            unfinished.retain(|&other| other != id);
            tasks.take(id);
        } else {
            tasks.add(id, Arc::new(Task(id, Arc::clone(&executor))).into());
        }
        if tasks.needs_answer() {
            rank.watch_for_tasks();
        }
        let ended = unfinished.iter().filter(|&&id| has_come(rank, id));
        ended.filter_map(|&id| tasks.take(id)).for_each(Waker::wake);
    }
}

fn tasks_against_sends(start: Start, count: u32, preemptions: usize) {
    explore(preemptions, move || {
        let [waiter, sender] = start();
        finish([
            waiter.spawn(move |rank| run(rank, count)),
            sender.spawn(move |rank| (0..count).for_each(|_| rank.try_send(0, SMALL).unwrap())),
        ]);
    });
}

#[test]
fn a_send_wakes_the_task_of_a_rank_that_was_busy() {
    tasks_against_sends(busy::<true, true>, 1, 2);
}

#[test]
fn a_task_that_is_done_leaves_the_next_one_watched() {
    tasks_against_sends(|| ranks(2), 2, 1);
}

#[test]
fn a_send_wakes_the_task_of_a_rank_that_was_awake() {
    tasks_against_sends(awake, 1, 2);
}
