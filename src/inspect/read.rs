//! Turning the file into a snapshot. Any word may be torn or garbage, so sums saturate.

use std::time::SystemTime;

use super::snapshot::{
    Messages, Pair, PairMessages, Process, Rank, SegmentInfo, Snapshot, State, VERSION,
};
use crate::error::{Error, Result};
use crate::fragment::Survey;
use crate::message::{Level, begins_message};
use crate::report::{Group, Queue, Waiting, notice};
use crate::segment::counters::{Gauge, RecentWords, Row, Stall, pair, totals};
use crate::segment::identity;
use crate::segment::layout::{COUNTER_WORDS, RECENT, SLOT, board};
use crate::segment::notices::{INTERVAL_MS, Notice, SILENCE_MS};
use crate::segment::observer::{Observer, Presence};
use crate::segment::processes::{Finder, Status};
use crate::segment::sys::coarse_millis;
use crate::units::total;

/// The pressure, in milliseconds, from which a sender counts as held back.
const HELD_BACK_MS: u64 = 300;

/// A copy of what one rank has published.
struct Board {
    presence: Presence,
    pid: u32,
    notices: Vec<u64>,
    /// When its descriptor was last known to be armed, with nothing come.
    watched_at: u64,
    counters: Vec<u64>,
    /// When it was copied.
    now: u64,
}

impl Board {
    fn copy(file: &Observer, rank: usize) -> Result<Self> {
        let (layout, start) = (&file.layout, file.layout.board(rank).start);
        let mut copy = Self {
            presence: file.presence(rank)?,
            pid: file.word32(start + board::PID)?,
            notices: file.words(start + board::NOTICES, 2 * layout.notice_words)?,
            watched_at: file.words(start + board::WATCHED_AT, 1)?[0],
            counters: file
                .words(layout.counter_row(rank, 0), (layout.ranks + 2) * COUNTER_WORDS)?,
            now: coarse_millis(),
        };
        let recent = file.words(start + board::RECENT, RECENT)?;
        for (source, bytes) in recent.into_iter().filter_map(RecentWords::read) {
            let gauge =
                &mut copy.counters[source.min(layout.ranks) * COUNTER_WORDS + pair::RECEIVES..];
            (gauge[0], gauge[1]) = (total([gauge[0], 1]), total([gauge[1], bytes]));
        }
        Ok(copy)
    }

    /// Those of the peers, and then that of any source.
    fn rows(&self) -> &[Row] {
        self.counters.as_chunks().0.split_last().map_or(&[], |(_, rows)| rows)
    }

    fn total(&self, word: usize) -> u64 {
        self.counters[self.counters.len() - COUNTER_WORDS + word]
    }

    fn has_messages(&self) -> bool {
        self.total(totals::HAS_MESSAGES) == 1
    }

    /// The count and the bytes of a gauge, over all rows.
    fn gauge(&self, at: usize) -> (u64, u64) {
        let gauges = || self.rows().iter().map(|row| Gauge::of(row, at));
        (total(gauges().map(|gauge| gauge.count)), total(gauges().map(|gauge| gauge.bytes)))
    }

    /// The wait of a rank that has been silent since its last notice, behind an armed descriptor.
    fn watch(&self, said: &Waiting) -> Option<Waiting> {
        let age_ms = self.now.saturating_sub(self.watched_at);
        let for_ms = said.age_ms.saturating_sub(total([age_ms, INTERVAL_MS]));
        let is_watching = said.age_ms >= SILENCE_MS && age_ms < SILENCE_MS;
        is_watching.then(|| Waiting { for_ms, age_ms, ..Waiting::default() })
    }

    fn level(&self, now: u64, most: usize) -> Level {
        Level { now, most: self.total(most).max(now) }
    }
}

pub(super) fn snapshot(file: &Observer) -> Result<Snapshot> {
    let layout = &file.layout;
    let metadata = file.file.metadata().map_err(|cause| Error::os("read the segment", cause))?;
    let taken_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let boards: Vec<_> =
        (0..layout.ranks).map(|rank| Board::copy(file, rank)).collect::<Result<_>>()?;
    let (mut finder, mut ranks, mut pairs) = (Finder::new(identity(&metadata)), vec![], vec![]);
    for (sender, board) in boards.iter().enumerate() {
        let first = pairs.len();
        for receiver in 0..layout.ranks {
            pairs.extend(read_pair(file, &boards, sender, receiver)?);
        }
        ranks.push(read_rank(sender, board, &pairs[first..], &mut finder));
    }
    let segment = SegmentInfo {
        id: format!("{}:{}", identity(&metadata).0, identity(&metadata).1),
        path: file.path().map(|path| path.to_string_lossy().into_owned()),
        bytes: layout.file_len(),
        free_list_limit: layout.limit as u64,
        fragments: layout.fragments() as u64,
    };
    Ok(Snapshot { version: VERSION, taken_ms, segment, ranks, pairs, findings: Vec::new() })
}

/// `None` if nothing has ever happened between the two.
fn read_pair(
    file: &Observer,
    boards: &[Board],
    sender: usize,
    receiver: usize,
) -> Result<Option<Pair>> {
    let start = file.layout.lane(sender, receiver).start;
    let (from, to) = (&boards[sender], &boards[receiver]);
    // A rank may close with control messages unread, and nothing is lost by that.
    let has_left = to.presence == Presence::Closed && to.has_messages();
    let counts = |tag| !has_left || begins_message(tag);
    let lane = Survey::of(file.layout.limit, counts, |at, bytes| file.read(start + at, bytes))?;
    let (out, back) = (&from.rows()[receiver], &to.rows()[sender]);
    let (slots, sends) = (lane.slots_written(out[pair::LAPS]), Gauge::of(out, pair::SENDS));
    let (unexpected, posted) = (Gauge::of(back, pair::UNEXPECTED), Gauge::of(back, pair::RECEIVES));
    if slots == 0 && sends.count == 0 && posted.count == 0 {
        return Ok(None);
    }
    let lives = from.presence == Presence::Attached;
    let room = Stall::of(out, pair::NO_ROOM, from.now, lives && lane.entries > 0);
    let credit = Stall::of(out, pair::NO_CREDIT, from.now, lives && sends.count > 0);
    Ok(Some(Pair {
        sender,
        receiver,
        entries: slots.saturating_sub(out[pair::EXTRA_SLOTS]),
        bytes: total([slots.saturating_mul(SLOT as u64), out[pair::BULK_BYTES]]),
        unread_entries: lane.entries,
        fragments_held: lane.fragments,
        pending_sends: sends.count,
        send_buffers: Level::of(sends),
        stalled_ms: total([room.total, credit.total]),
        is_held_back: lives && room.pressure.max(credit.pressure) >= HELD_BACK_MS,
        messages: to.has_messages().then(|| PairMessages {
            unexpected_messages: unexpected.count,
            unexpected: Level::of(unexpected),
            posted_receives: posted.count,
            receive_buffers: Level::of(posted),
        }),
    }))
}

/// `pairs` are those in which the rank sends.
fn read_rank(rank: usize, board: &Board, pairs: &[Pair], finder: &mut Finder) -> Rank {
    let status = (board.presence == Presence::Attached).then(|| finder.find(board.pid)).flatten();
    let place = (rank, board.rows().len() - 1);
    let said = Notice::newest(&board.notices).map(|said| notice::read(&said, place, board.now));
    let (wait, groups) = said.unzip();
    let sample = groups.zip(wait.as_ref().map(|wait| wait.age_ms));
    let wait = wait.map(|said| board.watch(&said).unwrap_or(said)).filter(|wait| wait.for_ms > 0);
    let state = match board.presence {
        Presence::Absent => State::Absent,
        Presence::Closed => State::Closed,
        Presence::Dead => State::Dead,
        Presence::Attached if status.as_ref().is_some_and(|s| s.is_stopped()) => State::Stopped,
        Presence::Attached if wait.as_ref().is_some_and(|w| w.age_ms < SILENCE_MS) => {
            State::Waiting
        }
        Presence::Attached => State::Running,
    };
    let (sends, send_buffers) = board.gauge(pair::SENDS);
    Rank {
        rank,
        state,
        pid: status.as_ref().map(|status| status.pid).or((board.pid != 0).then_some(board.pid)),
        process: status.as_ref().and_then(read_process),
        fragments: board
            .level(total(pairs.iter().map(|p| p.fragments_held)), totals::MOST_FRAGMENTS),
        pending_sends: board.level(sends, totals::MOST_SENDS),
        send_buffers,
        stalled_ms: total(pairs.iter().map(|pair| pair.stalled_ms)),
        messages: board.has_messages().then(|| read_messages(board, sample)),
        wait: wait.filter(|_| matches!(state, State::Waiting | State::Stopped | State::Dead)),
    }
}

fn read_process(status: &Status) -> Option<Process> {
    Some(Process {
        name: status.name()?,
        resident: Level { now: status.bytes("VmRSS")?, most: status.bytes("VmHWM")? },
        private: status.bytes("RssAnon")?,
    })
}

/// `sample` has the groups of the rank's latest notice, and its age.
fn read_messages(board: &Board, sample: Option<(Vec<Group>, u64)>) -> Messages {
    let (unexpected_messages, unexpected) = board.gauge(pair::UNEXPECTED);
    let (posted_receives, receive_buffers) = board.gauge(pair::RECEIVES);
    // A sample can be old, but the counters show which of its queues have emptied since.
    let is_current = |group: &Group| {
        let gauge = match group.queue {
            Queue::Pending => pair::SENDS,
            Queue::Unexpected => pair::UNEXPECTED,
            Queue::Posted => pair::RECEIVES,
        };
        let any_source = board.rows().len() - 1;
        Gauge::of(&board.rows()[group.peer.unwrap_or(any_source)], gauge).count > 0
    };
    let (groups, groups_age_ms) = sample.unzip();
    let mut groups = Vec::from_iter(groups.into_iter().flatten().filter(is_current));
    groups.sort_by_key(|group| {
        (std::cmp::Reverse(group.count), group.peer, group.context, group.tag)
    });
    Messages {
        budget: board.total(totals::BUDGET),
        unexpected_messages,
        unexpected: board.level(unexpected, totals::MOST_UNEXPECTED),
        posted_receives,
        receive_buffers,
        heap: total([totals::PAYLOAD_BYTES, totals::QUEUE_BYTES].map(|word| board.total(word))),
        leaked_requests: board.total(totals::LEAKED_REQUESTS),
        groups,
        groups_age_ms,
    }
}
