//! What one member asks of a collective. The C library uses these types, which may change in any release.

use std::ops::Range;

use bytemuck::Pod;

use super::numbers::{Combine, Number, Operator, each};
use crate::buffer::{Buffer, BufferMut, Held, Span};
use crate::error::{Error, Result};

/// Which collective.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "each is named after its call")]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    ReduceScatter,
}

impl Kind {
    /// All of them, in their order.
    pub const ALL: [Self; 9] = {
        use Kind::*;
        [Barrier, Broadcast, Reduce, Allreduce, Gather, Scatter, Allgather, Alltoall, ReduceScatter]
    };

    #[inline(always)]
    pub(super) fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// The members that have something for others, and those that they have it for.
    #[inline(always)]
    pub(super) fn writers_and_readers(
        self,
        root: usize,
        members: usize,
    ) -> (Range<usize>, Range<usize>) {
        match self {
            Self::Broadcast | Self::Scatter => (root..root + 1, 0..members),
            Self::Reduce | Self::Gather => (0..members, root..root + 1),
            _ => (0..members, 0..members),
        }
    }

    /// Whether a member's input has a block for each member, and whether its output has.
    #[inline(always)]
    pub(crate) fn has_many(self, is_root: bool) -> (bool, bool) {
        use Kind::*;
        let input = matches!(self, Alltoall | ReduceScatter) || self == Scatter && is_root;
        (input, matches!(self, Alltoall | Allgather) || self == Gather && is_root)
    }

    /// Whether it combines items.
    #[inline(always)]
    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }
}

/// How a reduction combines items.
#[derive(Clone, Copy)]
pub struct Fold {
    /// The bytes in an item.
    pub(super) item: usize,
    /// The operator's number, which members compare. All custom reductions have the same.
    pub(super) code: usize,
    combine: Combine,
    words: (usize, usize),
}

impl Fold {
    /// What a collective that does not reduce has.
    pub const NONE: Self = Self { item: 1, code: 0, combine: |_, _, _| {}, words: (0, 0) };

    /// One of the built-in reductions, if the number has it.
    #[inline(always)]
    pub fn built_in(number: Number, operator: Operator) -> Option<Self> {
        let combine = number.combine(operator)?;
        Some(Self { item: number.size(), code: operator as usize, combine, words: (0, 0) })
    }

    /// A reduction of items of so many bytes, which must be more than none.
    ///
    /// # Safety
    /// Until the collective ends, any thread may call `combine` with `words` and two runs of whole items.
    pub unsafe fn custom(item: usize, combine: Combine, words: (usize, usize)) -> Self {
        assert!(item > 0);
        Self { item, code: u8::MAX.into(), combine, words }
    }

    pub(crate) fn of<I: Pod>(function: fn(I, I) -> I) -> Self {
        let combine: Combine = |(address, _), earlier, later| {
            let function = std::ptr::with_exposed_provenance::<()>(address);
            // SAFETY: it is the address of such a function.
            each(earlier, later, unsafe {
                std::mem::transmute::<*const (), fn(I, I) -> I>(function)
            });
        };
        // SAFETY: a function lasts for ever, and any thread may call it.
        unsafe {
            Self::custom(size_of::<I>(), combine, ((function as *const ()).expose_provenance(), 0))
        }
    }

    /// Whether it may combine two items in either order.
    pub(super) fn commutes(&self) -> bool {
        self.code < Operator::ALL.len()
    }

    /// Combines as many whole items as both have into `later`.
    #[inline(always)]
    pub(super) fn apply(&self, earlier: &[u8], later: &mut [u8]) {
        let mut len = later.len();
        if earlier.len() < len {
            len = earlier.len() - earlier.len() % self.item;
        }
        if len > 0 {
            // SAFETY: the promise made to `custom`. A result is whole items.
            unsafe { (self.combine)(self.words, &earlier[..len], &mut later[..len]) }
        }
    }
}

/// Where a member's bytes are: one block, or one for each member.
pub struct Blocks {
    /// Unless there is a list, the only block, or the first of like ones that follow each other.
    first: Span,
    list: Vec<Span>,
}

impl Blocks {
    /// No bytes.
    #[inline(always)]
    pub fn none() -> Self {
        Self::even(Span::writing(&mut []))
    }

    #[inline(always)]
    pub(crate) fn even(first: Span) -> Self {
        Self { first, list: Vec::new() }
    }

    /// One block of `len` bytes at `start`, or the first of such blocks.
    #[inline(always)]
    pub fn at(start: std::ptr::NonNull<u8>, len: usize) -> Self {
        Self::even(Span::at(start, len))
    }

    /// One block that a source gives.
    pub fn source(source: Buffer<'_>) -> Self {
        Self::even(source.0.span)
    }

    /// One block that a sink takes.
    pub fn sink(sink: BufferMut<'_>) -> Self {
        Self::even(sink.0.span)
    }

    /// A list of single blocks, one for each member.
    pub fn listed<E: From<Error>>(
        each: impl ExactSizeIterator<Item = Result<Self, E>>,
    ) -> Result<Self, E> {
        let mut list = Vec::new();
        let reserved = list.try_reserve_exact(each.len());
        reserved.map_err(|_| Error::OutOfMemory { what: "a collective's blocks" })?;
        for block in each {
            list.push(block?.first);
        }
        Ok(Self { list, ..Self::none() })
    }

    #[inline(always)]
    fn packs(&self) -> bool {
        self.first.packs() || self.list.iter().any(|block| block.packs())
    }

    #[inline(always)]
    pub(super) fn is_even(&self) -> bool {
        self.list.is_empty()
    }

    #[inline(always)]
    pub(super) fn len(&self, member: usize) -> usize {
        self.list.get(member).unwrap_or(&self.first).len()
    }

    #[inline(always)]
    fn span(&self, member: usize) -> Span {
        self.list.get(member).copied().unwrap_or_else(|| self.first.nth(member))
    }
}

/// One member's arguments.
///
/// | Kind | Input | Output |
/// |---|---|---|
/// | Broadcast | one block, at the root | one block, elsewhere |
/// | Reduce, allreduce | one block | one block, wherever there is a result. It may be the input |
/// | Gather, allgather | one block | a block for each member, wherever they go |
/// | Scatter | a block for each member, at the root | one block |
/// | Alltoall | a block for each member | a block for each member |
/// | Reduce-scatter | a block for each member | one block. It may be the start of the input |
#[allow(missing_docs, reason = "the table has them")]
pub struct Call {
    pub kind: Kind,
    /// A member, or zero if the kind has no root.
    pub root: usize,
    pub input: Blocks,
    pub output: Blocks,
    /// Whether the block that a member has for itself is where it belongs, and so is not copied.
    pub is_in_place: bool,
    /// Whether an alltoall's blocks may differ in length. All members must say the same.
    pub is_ragged: bool,
    pub fold: Fold,
    /// A bit for each type of number in the input, and the same for the output. Zero agrees with any.
    pub signatures: [u16; 2],
}

impl Call {
    /// Whether it has no list, source or sink.
    #[inline(always)]
    pub(super) fn is_simple(&self) -> bool {
        let Self { input, output, .. } = self;
        input.is_even() && output.is_even() && !input.first.packs() && !output.first.packs()
    }

    /// A simple call of this kind, as a copy that the compiler can keep in registers.
    #[inline(always)]
    pub(super) fn copy_as(&self, kind: Kind) -> Self {
        let [input, output] =
            [self.input.first, self.output.first].map(|block| Span::at(block.start(), block.len()));
        let root = if kind.has_root() { self.root } else { 0 };
        let fold = if kind.reduces() { self.fold } else { Fold::NONE };
        Self { kind, root, input: Blocks::even(input), output: Blocks::even(output), fold, ..*self }
    }

    /// Fails unless the blocks are as the algorithms need them, at member `me` of so many.
    #[inline(always)]
    pub(super) fn check(&self, me: usize, members: usize) -> Result<()> {
        let Self { kind, input, output, .. } = self;
        if self.root >= members {
            return Err(Error::NoSuchRank { rank: self.root, ranks: members });
        }
        let has_result = *kind != Kind::Reduce || me == self.root;
        let is_whole =
            |len: usize| self.fold.item.is_power_of_two() && len & (self.fold.item - 1) == 0;
        let is_usual = !kind.reduces()
            || is_whole(input.len(0)) && (!has_result || input.len(0) == output.len(0));
        if self.is_simple() && is_usual { Ok(()) } else { self.check_closely(me, members) }
    }

    fn check_closely(&self, me: usize, members: usize) -> Result<()> {
        let Self { kind, input, output, .. } = self;
        let is_root = me == self.root;
        let (many_in, many_out) = kind.has_many(is_root);
        let fits = |blocks: &Blocks, has_many: bool| match blocks.is_even() {
            true => !(has_many && blocks.first.packs()),
            false => has_many && blocks.list.len() == members,
        };
        let own = |blocks: &Blocks, has_many| blocks.span(if has_many { me } else { 0 });
        let is_items = |span: Span| !span.packs() && span.len().is_multiple_of(self.fold.item);
        let why = if !fits(input, many_in) || !fits(output, many_out) {
            "give a list of blocks only where there is one for each member, and then list them all"
        } else if *kind == Kind::Alltoall
            && !self.is_ragged
            && (1..members).any(|member| input.len(member) != input.len(0))
        {
            "an alltoall whose blocks differ in length must say that it is ragged"
        } else if kind.reduces() {
            let inputs = (0..if many_in { members } else { 1 }).map(|member| input.span(member));
            let result = (*kind != Kind::Reduce || is_root).then_some(output.first);
            match result.is_none_or(|result| result.len() == own(input, many_in).len()) {
                true if inputs.chain(result).all(is_items) => return Ok(()),
                _ => "a reduction takes whole items in plain memory, and room for just its result",
            }
        } else if (many_in || many_out)
            && !self.is_in_place
            && (own(input, many_in).packs() || own(output, many_out).packs())
        {
            "a member's own block cannot be copied in parts: copy it first, and say that it is in place"
        } else {
            return Ok(());
        };
        Err(Error::Argument { why: format!("the collective's buffers cannot be used: {why}") })
    }
}

/// A call that has been checked, and whose memory is the library's until its collective ends.
#[repr(transparent)]
pub struct Lent(Call);

impl std::ops::Deref for Lent {
    type Target = Call;

    #[inline(always)]
    fn deref(&self) -> &Call {
        &self.0
    }
}

impl Lent {
    /// # Safety
    /// Until the collective ends, the blocks that `Call`'s table gives this member must stay valid, and be
    /// written by nothing else. Those of the output must be writable and be read by nothing else. They may
    /// overlap the input only as the table says, or as a block that is in place.
    #[inline(always)]
    pub(super) unsafe fn new(call: &mut Call) -> &mut Self {
        // SAFETY: it is laid out as its content is.
        unsafe { &mut *std::ptr::from_mut(call).cast() }
    }

    /// Moves it out, and leaves no blocks.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Self {
        let [input, output] = [&mut self.0.input, &mut self.0.output]
            .map(|side| std::mem::replace(side, Blocks::none()));
        Self(Call { input, output, ..self.0 })
    }

    /// Whether no block has a source or a sink.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        !self.input.packs() && !self.output.packs()
    }

    /// A block of the input. No borrow of its bytes may last while the output is written where they overlap.
    #[inline(always)]
    pub(super) fn source(&self, member: usize) -> Held {
        // SAFETY: the promise made to `new`.
        unsafe { Held::new(self.input.span(member)) }
    }

    /// A block of the output, of which only one may be in use at a time.
    #[inline(always)]
    pub(super) fn target(&self, member: usize) -> Held {
        // SAFETY: the promise made to `new`.
        unsafe { Held::new(self.output.span(member)) }
    }

    /// Whether the output begins where the input does.
    #[inline(always)]
    pub(super) fn overlaps(&self) -> bool {
        self.input.span(0).start() == self.output.span(0).start()
    }
}

/// The bytes of `whole` that lie within `len` from `at`, counted from its start.
#[inline(always)]
pub(super) fn clip(whole: Range<usize>, at: usize, len: usize) -> Range<usize> {
    let start = whole.end.min(whole.start.saturating_add(at));
    start..whole.end.min(start.saturating_add(len))
}
