//! The transfers under way, and what is kept for each peer.

use std::ops::Range;
use std::time::Instant;

use super::attention::Attention;
use super::copy_counter::{CopyCounter, SharedRange};
use super::kernel::Window;
use super::methods::{Case, Methods};
use crate::error::Result;
use crate::fragment::RankSet;
use crate::message::counters::Counters;
use crate::message::requests::{OpId, Requests};
use crate::message::table::{Id, List, Slab};
use crate::message::wire::{Identity, Method, Remote};

/// The bytes of timed transfers from one peer that may be under way when another starts. Overlap
/// keeps the pipeline full between short ones, but would blur the timing of long ones.
const MOST_TIMED: usize = 256 << 10;

pub(super) struct Transfer {
    pub(super) op: OpId,
    /// The other side's operation and buffer.
    pub(super) remote: Remote,
    pub(super) method: Method,
    /// Its place on the counter, while it has bytes that are not known to be taken.
    pub(super) shared_range: Option<SharedRange>,
    /// A send's next byte, or how many a receive has.
    pub(super) at: usize,
    /// Where the stretch that a send is pushing ends.
    pub(super) end: usize,
    /// Whether the receiver has read some of it, and its `Release` is yet to go or to come.
    pub(super) is_read: bool,
    /// What a send must still push, once the `Release` has come.
    pub(super) unread: Option<Range<usize>>,
    /// Whether a receive counts in `timed`, and when it began if its time says anything of its method.
    pub(super) is_timed: bool,
    pub(super) start: Option<(Instant, Case)>,
}

/// What a receiver has seen of a sender that has pulls to serve.
#[derive(Clone, Copy)]
pub(super) enum Sender {
    /// It has just pushed something.
    Pushing,
    /// Unless the sender has taken the byte at this offset of the oldest shared range by then, it is away. One that is
    /// in a wait gets more time, if it has not `had_more`.
    Due { offset: usize, by: Instant, had_more: bool },
}

pub struct Route {
    /// The receive that its eager message is filling, and how many bytes have come.
    pub(super) filling: Option<(OpId, usize)>,
    pub(super) to_pull: List<Transfer>,
    /// The receives that have a shared range.
    pub(super) to_read: List<Transfer>,
    pub(super) to_push: List<Transfer>,
    pub(super) sender: Sender,
    pub(super) attention: Attention,
    /// How many receives have pulled, and the bytes of those that are timed.
    pub(super) pulling: usize,
    pub(super) timed: usize,
    pub(super) methods: Methods,
    /// The counters of what comes from the peer, and of what goes to it.
    pub(super) inward: CopyCounter,
    pub(super) outward: CopyCounter,
    pub(super) window: Window,
    pub(super) kernel_copies: u64,
}

impl Route {
    /// With no `identity`, the kernel copy is not used.
    pub fn new(
        identity: Option<Identity>,
        [inward, outward]: [CopyCounter; 2],
        attention: Attention,
    ) -> Self {
        Self {
            filling: None,
            to_pull: List::EMPTY,
            to_read: List::EMPTY,
            to_push: List::EMPTY,
            sender: Sender::Pushing,
            attention,
            pulling: 0,
            timed: 0,
            methods: Methods::default(),
            inward,
            outward,
            window: Window::new(identity),
            kernel_copies: 0,
        }
    }

    /// Whether a transfer that started now could not be timed.
    pub(super) fn is_crowded(&self) -> bool {
        self.timed > MOST_TIMED
    }
}

pub struct Transfers {
    /// This rank's own.
    pub(super) attention: Attention,
    pub(super) table: Slab<Transfer>,
    pub(super) routes: Box<[Route]>,
    /// The peers whose `to_read` may not be empty.
    pub(super) awaited: RankSet,
    /// How many chunks have gone or come.
    pub(super) steps: u64,
    pub(super) counters: Counters,
}

impl Transfers {
    pub fn new(routes: Box<[Route]>, attention: Attention, counters: Counters) -> Self {
        let awaited = RankSet::new(routes.len());
        Self { attention, table: Slab::new(), awaited, routes, steps: 0, counters }
    }

    #[inline(always)]
    pub fn reserve(&mut self, transfers: usize) -> Result<()> {
        self.table.reserve(transfers)
    }

    pub(super) fn add(&mut self, op: OpId, remote: Remote, method: Method) -> Id<Transfer> {
        self.table.insert(Transfer {
            op,
            remote,
            method,
            shared_range: None,
            at: 0,
            end: 0,
            is_read: false,
            unread: None,
            is_timed: false,
            start: None,
        })
    }

    pub fn has_output(&self, rank: usize) -> bool {
        self.routes[rank].to_push.first().or(self.routes[rank].to_pull.first()).is_some()
    }

    /// Forgets the transfers with a rank that has gone.
    pub fn close(&mut self, rank: usize, requests: &Requests) {
        let route = &mut self.routes[rank];
        (route.filling, route.pulling, route.timed) = (None, 0, 0);
        (route.to_pull, route.to_read, route.to_push) = (List::EMPTY, List::EMPTY, List::EMPTY);
        let (mut next, is_its) = (Id::new(0), |op: OpId| requests[op].key().rank() == rank);
        while let Some((id, _)) = { self.table.iter_from(next).find(|(_, t)| is_its(t.op)) } {
            self.table.remove(id);
            next = id;
        }
    }

    /// Whether the kernel may copy between this rank and `rank`, as far as is known here.
    pub fn may_copy(&self, rank: usize) -> bool {
        self.routes[rank].window.is_open()
    }

    /// Whether `rank` is in a call that takes in what is sent to it.
    pub fn is_waiting(&self, rank: usize) -> bool {
        self.routes[rank].attention.is_waiting()
    }

    /// Whether some send has bytes to push to one of these ranks.
    pub fn is_pushing(&self, ranks: &[usize]) -> bool {
        ranks.iter().any(|&rank| self.routes[rank].to_push.first().is_some())
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn kernel_copies(&self, rank: usize) -> u64 {
        self.routes[rank].kernel_copies
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes()
    }

    pub fn shrink(&mut self, spare: usize) {
        self.table.shrink(spare);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Key;
    use crate::message::requests::{Kind, Stage};
    use crate::message::transfer::Cookie;
    use crate::message::wire::{self, Control, Outgoing, Tape};
    use crate::segment::memory::Region;

    /// One rank that sends to itself, with the receive pulled and the pull heard.
    struct Pair {
        transfers: Transfers,
        requests: Requests,
        out: Outgoing,
        tape: Tape,
        ops: [OpId; 2],
        bytes: Vec<u8>,
    }

    impl Pair {
        fn new(len: usize, room: usize, identity: Option<Identity>) -> Self {
            let [word, idle] = [0, 8].map(|at| Region::anonymous(4096).word64(at));
            let route = Route::new(
                identity,
                [word.clone(), word].map(CopyCounter::new),
                Attention(idle.clone()),
            );
            let mut transfers =
                Transfers::new([route].into(), Attention(idle), Counters::private(1));
            let (mut requests, mut out) = (Requests::private(1), Outgoing::new(1));
            let (mut tape, key) = (Tape::default(), Key::new(0, 1, 0));
            let bytes: Vec<u8> = (0..len).map(|n| (n % 251) as u8).collect();
            let send = requests.add_leaked(key, bytes.clone(), Kind::Rendezvous);
            [Stage::Queued, Stage::Announced]
                .into_iter()
                .for_each(|next| requests[send].step(next));
            let receive = requests.add_leaked(key, vec![0; room], Kind::Receive);
            requests.matched(receive, key, len as u64, 0);
            transfers.begin(receive, requests[send].remote(send), &mut requests, &mut out);
            transfers.start_pulls(&mut tape, (0, true), &mut requests, &mut out).unwrap();
            let mut pair = Self { transfers, requests, out, tape, ops: [send, receive], bytes };
            pair.deliver();
            pair
        }

        /// Delivers all that has been written, and counts the bytes that came in fragments.
        fn deliver(&mut self) -> usize {
            let Self { transfers, requests, out, tape, .. } = self;
            out.write_queued(tape, 0).unwrap();
            let deliver = |(kind, bytes): (u8, Vec<u8>)| {
                match Control::decode(kind, &bytes) {
                    Some(Control::Pull { send, recv, start, end, address, method }) => {
                        let remote = Remote::new(recv, address);
                        transfers
                            .on_pull((0, send), remote, (start, end), method, requests)
                            .unwrap();
                    }
                    Some(Control::Release { send, unread }) => {
                        transfers.on_release((0, send), unread, requests).unwrap();
                    }
                    _ => {
                        let ([recv, offset], chunk) = wire::split(&bytes).unwrap();
                        let (len, data) = (chunk.len() as u64, Some((offset, chunk)));
                        transfers.on_data((0, recv as u32), len, data, requests, out).unwrap();
                        return chunk.len();
                    }
                }
                0
            };
            tape.0.drain(..).map(deliver).sum()
        }

        fn push(&mut self) {
            self.transfers
                .advance_pushes(&mut self.tape, 0, &mut self.requests, &mut self.out)
                .unwrap();
        }

        fn read(&mut self) {
            assert_eq!(self.transfers.read_from_absent(true, &mut self.requests, &mut self.out), 1);
        }

        /// Lets the sender do the rest, checks the result, and counts what it pushed.
        fn finish(mut self) -> usize {
            let pushed = (0..20).map(|_| (self.push(), self.deliver()).1).sum();
            assert!(
                self.ops.iter().all(|&op| self.requests.is_done(op)) && self.transfers.len() == 0
            );
            let got = self.requests[self.ops[1]].buffer().bytes();
            assert!(got == &self.bytes[..got.len()]);
            pushed
        }
    }

    #[test]
    fn a_receive_pulls_only_what_it_has_room_for_and_refuses_more() {
        let mut pair = Pair::new(20_000, 10_000, None);
        let (receive, late) = ((0, pair.ops[1].number()), Some((9999, &b"no"[..])));
        assert!(
            pair.transfers.on_data(receive, 2, late, &mut pair.requests, &mut pair.out).is_err()
        );
        assert_eq!(pair.finish(), 10_000);
    }

    #[test]
    fn no_byte_is_copied_twice_and_the_sender_keeps_its_buffer_until_the_reads_end() {
        let cookie = Cookie::new(0);
        let mut pair = Pair::new(1 << 20, 1 << 20, Some(cookie.identity()));
        pair.read();
        (0..4).for_each(|_| pair.push());
        assert!(!pair.requests.is_done(pair.ops[0]));
        assert_eq!(pair.finish(), 768 << 10);
    }

    #[test]
    fn what_the_kernel_refuses_to_read_is_pushed_after_all() {
        let cookie = Cookie::new(0);
        let mut pair = Pair::new(1 << 20, 1 << 20, Some(cookie.identity()));
        pair.push();
        cookie.revoke();
        pair.read();
        assert_eq!(pair.finish(), 1 << 20);
    }
}
