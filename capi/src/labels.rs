//! The embedder's words for its contexts and waits.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};

use shmfifo::message::{Blocked, Call, Label, Labels, Reason};
use shmfifo::watchdog::{Finder, Needs};

use crate::arguments::{text, texts};
use crate::error::boundary;
use crate::error::shmfifo_code::{self, ShmfifoOk};
use crate::message::{SHMFIFO_ANY, shmfifo_address, shmfifo_endpoint, world};

/// The room for each text in a label or a call, with its NUL. An empty text says nothing.
pub const SHMFIFO_TEXT_ROOM: usize = 400;

/// The words for an address. Later releases may add fields at the end.
#[repr(C)]
pub struct shmfifo_label {
    /// The context's name, as it would follow "on". If it stays empty, reports use numbers.
    pub context: [c_char; SHMFIFO_TEXT_ROOM],
    /// For the embedder's own messages, what they are for. It is shown in place of their tag.
    pub purpose: [c_char; SHMFIFO_TEXT_ROOM],
    /// The other rank's number within the context. It starts as `SHMFIFO_ANY`, for unknown.
    pub rank: u32,
}

/// Something that could end a wait. That of `shmfifo_barrier` has the context `SHMFIFO_ANY`.
#[repr(C)]
pub struct shmfifo_awaited {
    /// The other rank, the tag and the context.
    pub address: shmfifo_address,
    /// Whether it is a send.
    pub is_send: bool,
    /// Whether it is a probe. If it is neither, it is a receive.
    pub is_probe: bool,
}

/// The call in which a thread waits. Later releases may add fields at the end.
#[repr(C)]
pub struct shmfifo_call {
    /// The embedder's function that the program called, as its stack shows it, if it does.
    pub function: [c_char; SHMFIFO_TEXT_ROOM],
    /// The call, with any arguments in brackets. It starts out in the library's words.
    pub text: [c_char; SHMFIFO_TEXT_ROOM],
    /// Where the program made it. It starts as the address that the stack shows. If it is left so,
    /// reports show the function, file and line of that address.
    pub place: [c_char; SHMFIFO_TEXT_ROOM],
    /// More about it, as it would follow "Rank 3".
    pub detail: [c_char; SHMFIFO_TEXT_ROOM],
    /// The arguments of a collective that its ranks must agree on, as they would follow "different".
    pub agreement: [c_char; SHMFIFO_TEXT_ROOM],
    /// If all the ranks of some context must make this call, that context, and else `SHMFIFO_ANY`.
    pub collective: u32,
    /// Whether it is the rank's last call, after which it sends and receives nothing.
    pub is_last: bool,
    /// If the program runs in an interpreter, its own frames, one in each line, starting with the innermost.
    pub script: [c_char; SHMFIFO_TEXT_ROOM],
    /// The file names of the interpreter's compiled code have this in them. With a `script`, reports leave that code out.
    pub interpreter: [c_char; SHMFIFO_TEXT_ROOM],
    /// For the watchdog, whom it waits for, in the recorder's numbers: its peers, the members of `group`, or the
    /// rank whose `lock` it wants. Each word is a rank, or `FIRST:STEP:COUNT`.
    pub ranks: [c_char; SHMFIFO_TEXT_ROOM],
    /// The name of `group`.
    pub group_name: [c_char; SHMFIFO_TEXT_ROOM],
    /// The recorder's id for the group of a collective, or zero.
    pub group: u64,
    /// The collective's number in that group's history, or zero if it is the rank's latest.
    pub number: u64,
    /// The recorder's id for a lock that it wants, or zero.
    pub lock: u64,
}

/// Names an address in the rank's queues, whose rank and tag may be `SHMFIFO_ANY`. It is called at
/// most five times a second for each.
pub type shmfifo_label_callback = Option<
    unsafe extern "C" fn(user: *mut c_void, address: shmfifo_address, label: *mut shmfifo_label),
>;

/// Rewords the current thread's call, once its rank has waited long or is about to be reported.
/// `awaited` has the first few things that could end the wait, the call's own first if known.
pub type shmfifo_call_callback = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        awaited: *const shmfifo_awaited,
        count: usize,
        call: *mut shmfifo_call,
    ),
>;

struct Callbacks {
    label: shmfifo_label_callback,
    call: shmfifo_call_callback,
    finder: RefCell<Finder>,
    user: usize,
}

/// Writes as much of a text as fits into a room of zeroes.
fn fill(room: &mut [c_char; SHMFIFO_TEXT_ROOM], text: &str) {
    let len = text.floor_char_boundary(SHMFIFO_TEXT_ROOM - 1);
    room.iter_mut().zip(&text.as_bytes()[..len]).for_each(|(to, &byte)| *to = byte as c_char);
}

fn read(room: &[c_char]) -> Option<String> {
    let bytes = room.iter().map(|byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    Some(String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned())
        .filter(|text| !text.is_empty())
}

fn address(context: u32, tag: Option<u32>, peer: Option<usize>) -> shmfifo_address {
    let rank = peer.map_or(SHMFIFO_ANY, |peer| peer as u32);
    shmfifo_address { rank, tag: tag.unwrap_or(SHMFIFO_ANY), context }
}

impl Labels for Callbacks {
    fn label(&self, context: u32, tag: Option<u32>, peer: Option<usize>) -> Option<Label> {
        let (callback, user) = (self.label?, std::ptr::with_exposed_provenance_mut(self.user));
        let mut theirs = shmfifo_label { context: [0; _], purpose: [0; _], rank: SHMFIFO_ANY };
        // SAFETY: the caller of `shmfifo_set_labels` keeps the callback and `user` valid.
        unsafe { callback(user, address(context, tag, peer), &raw mut theirs) };
        let mut label = Label::default();
        (label.context, label.purpose) = (read(&theirs.context)?, read(&theirs.purpose));
        label.peer = (theirs.rank != SHMFIFO_ANY).then_some(theirs.rank as usize);
        Some(label)
    }

    fn describe(&self, operations: &[Blocked], call: &mut Call) {
        let (function, mut sites) = self.finder.borrow_mut().find().unwrap_or_default();
        let place = sites.first().map(|site| site.address(site.pc));
        // It is on the heap, because this thread's stack may be small.
        // SAFETY: zeroes are empty texts, the number 0 and false.
        let mut theirs = unsafe { Box::<shmfifo_call>::new_zeroed().assume_init() };
        fill(&mut theirs.function, &function);
        fill(&mut theirs.text, &call.text);
        fill(&mut theirs.place, place.as_deref().unwrap_or_default());
        theirs.collective = SHMFIFO_ANY;
        let awaited = Vec::from_iter(operations.iter().map(|op| shmfifo_awaited {
            address: address(op.context, op.tag, op.peer),
            is_send: matches!(op.reason, Reason::Budget | Reason::Rendezvous | Reason::Synchronous),
            is_probe: op.reason == Reason::Probe,
        }));
        if let Some(callback) = self.call {
            let user = std::ptr::with_exposed_provenance_mut(self.user);
            // SAFETY: as in `label`.
            unsafe { callback(user, awaited.as_ptr(), awaited.len(), &raw mut *theirs) };
        }
        call.text = read(&theirs.text).unwrap_or_default();
        [call.place, call.detail, call.agreement] =
            [&theirs.place, &theirs.detail, &theirs.agreement].map(|room| read(room));
        call.collective = Some(theirs.collective).filter(|&context| context != SHMFIFO_ANY);
        call.is_last = theirs.is_last;
        let needs = Needs {
            ranks: read(&theirs.ranks).unwrap_or_default(),
            group: (theirs.group, read(&theirs.group_name).unwrap_or_default()),
            number: theirs.number,
            lock: theirs.lock,
        };
        call.needs = (needs != Needs::default()).then_some(needs);
        if call.place != place {
            return;
        }
        if let Some((script, interpreter)) = read(&theirs.script).zip(read(&theirs.interpreter)) {
            call.callers = script.lines().map(String::from).collect();
            sites.truncate(
                sites
                    .iter()
                    .take_while(|site| {
                        !site.path.is_empty() && !site.file_name().contains(&interpreter)
                    })
                    .count(),
            );
            if sites.is_empty() {
                call.place = Some(call.callers.remove(0));
            }
        }
        call.sites = sites;
    }
}

/// Has reports use the embedder's words for this rank's contexts and waits.
///
/// Either callback may be null. They run inside calls on the endpoint, on the calling thread and
/// until it has been closed, and must not call it.
///
/// `libraries` is null, or a list of how the file names of the embedder's shared libraries start,
/// with a null at its end. A call's function and place are then taken from where the stack enters those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_set_labels(
    endpoint: Option<&shmfifo_endpoint>,
    label: shmfifo_label_callback,
    call: shmfifo_call_callback,
    libraries: *const *const c_char,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let finder = RefCell::new(Finder::new(unsafe { texts(libraries, "libraries") }?));
        let callbacks = Callbacks { label, call, finder, user: user.expose_provenance() };
        world(endpoint)?.set_labels(callbacks)?;
        Ok(ShmfifoOk)
    })
}

/// Has all advice name a setting as `prefix` and its name in lower case, not as a `SHMFIFO_*`
/// variable. It holds for the whole process, and only the first call counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_name_settings(prefix: *const c_char) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        shmfifo::name_settings(unsafe { text(prefix, "prefix") }?);
        Ok(ShmfifoOk)
    })
}
