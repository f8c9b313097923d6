//! The collective calls of a group.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use bytemuck::Pod;

use super::driver::Engine;
use super::endpoint::Endpoint;
use super::items::{Incoming, Items, Outgoing};
use super::request::Request;
use super::requests::{End, NO_SCOPE, Outcome, Started};
use super::scope::Scope;
use super::threading::{OneThread, Threading};
use super::typed::Typed;
use crate::address::Key;
use crate::buffer::{Lease, Span};
use crate::collective::{Blocks, Call, Fold, Kind, Number, Operator};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::unwind::AbortOnUnwind;

/// How a reduction combines items of type `I`. An [`Operator`] converts to one, for numbers.
///
/// Every result is `x₀ ∘ (x₁ ∘ (… ∘ xₚ₋₁))`, in the order of the members. So it need not commute, and a sum
/// of floats has the same bits at every member and in every run.
#[derive(Clone, Copy, Debug)]
pub struct Reduction<I>(Result<Operator, fn(I, I) -> I>);

impl<I> Reduction<I> {
    /// A function of an earlier member's item and a later one's. It runs within the endpoint's calls on any
    /// thread, and must not call the endpoint. If it panics, the process aborts.
    pub fn with(combine: fn(I, I) -> I) -> Self {
        Self(Err(combine))
    }
}

impl<I> From<Operator> for Reduction<I> {
    fn from(operator: Operator) -> Self {
        Self(Ok(operator))
    }
}

impl<I: Pod> Reduction<I> {
    #[inline(always)]
    fn fold(self) -> Result<Fold> {
        let operator = match self.0 {
            Ok(operator) => operator,
            Err(function) => return Ok(Fold::of(function)),
        };
        Number::of::<I>().and_then(|number| Fold::built_in(number, operator)).ok_or_else(|| {
            let why = format!(
                "`{}` has no {operator:?}: use `Reduction::with`",
                std::any::type_name::<I>()
            );
            Error::Argument { why }
        })
    }
}

/// The collectives of a [`Group`], on items of type `I`. [`Typed::among`] gives it.
///
/// All members must make the same calls in the same order, with the same root, length, reduction and type of
/// number. Those that find otherwise get [`Error::Mismatch`], and the job warns once, with each rank's line.
/// A root is a member's number in the group.
///
/// Where there is a *block* for each member, they follow each other in one buffer. They are of one length,
/// unless [`counts`](Self::counts) gives theirs. A buffer that only the root uses may be empty elsewhere.
///
/// Each call that starts with `i` is the nonblocking form of the one without, and any number may be under way.
/// Its [`Request`] gives back the buffer of the result, and can be awaited. If that is dropped, the
/// collective goes on. If it is cancelled, or a blocking call fails or times out, this member gives the
/// collective up, and the others may wait for it for ever.
///
/// ```
/// use shmfifo::message::{Endpoint, Operator};
///
/// shmfifo::launch(4, || {
///     let world = Endpoint::join()?;
///     let everyone = world.group(1, 0..world.ranks())?;
///     let reals = world.typed::<f64>().among(&everyone);
///     let mut sum = world.rank() as f64;
///     reals.allreduce(Operator::Sum, &mut sum)?;
///     let gathered = reals.iallgather(vec![sum + world.rank() as f64], vec![0.0; 4])?;
///     assert_eq!(gathered.into_vec()?.1, [6.0, 7.0, 8.0, 9.0]);
///     world.close()
/// })?;
/// # Ok::<(), shmfifo::Error>(())
/// ```
pub struct Among<'group, 'scope, 'env: 'scope, I, T: Threading = OneThread> {
    scope: Scope<'scope, 'env, T>,
    group: &'group Group,
    /// The items in each member's block of the input, and of the output.
    counts: Option<[&'group [usize]; 2]>,
    item: PhantomData<fn(I) -> I>,
}

impl<'scope, 'env, I: Pod, T: Threading> Typed<'scope, 'env, I, T> {
    /// The collectives of a group that this rank is in.
    #[inline]
    pub fn among<'group>(&self, group: &'group Group) -> Among<'group, 'scope, 'env, I, T> {
        Among { scope: Scope { ..self.scope }, group, counts: None, item: PhantomData }
    }
}

/// Declares a blocking call and its nonblocking form. The brackets name its root, its reduction and its
/// input, if it has them. With no input, the output is that too.
macro_rules! calls {
    ($(#[$doc:meta])* $kind:ident: $name:ident, $started:ident,
     [$($root:ident)?] [$($how:ident)?] [$($input:ident)?] $output:ident) => {
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $name(
            &self,
            $($root: usize,)?
            $($how: impl Into<Reduction<I>>,)?
            $($input: &(impl Items<I> + ?Sized),)?
            $output: &mut (impl Items<I> + ?Sized),
        ) -> Result<()> {
            let terms = (Kind::$kind, 0 $(+ $root)?, None $(.or(Some($how.into())))?);
            self.run(terms, None $(.or(Some(Outgoing::lease($input))))?, Incoming::lease($output))
        }

        #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        #[track_caller]
        pub fn $started(
            &self,
            $($root: usize,)?
            $($how: impl Into<Reduction<I>>,)?
            $($input: impl Outgoing<'env, I>,)?
            $output: impl Incoming<'env, I>,
        ) -> Result<Request<'scope, T, I>> {
            let terms = (Kind::$kind, 0 $(+ $root)?, None $(.or(Some($how.into())))?);
            self.start(terms, None $(.or(Some($input.lease())))?, $output.lease())
        }
    };
}

/// A collective's kind, root and reduction.
type Terms<I> = (Kind, usize, Option<Reduction<I>>);

impl<'group, 'scope, 'env, I: Pod, T: Threading> Among<'group, 'scope, 'env, I, T> {
    /// The same calls, where each member's block has its own count of items: MPI's `v` forms.
    pub fn counts<'a>(&self, counts: &'a [usize]) -> Among<'a, 'scope, 'env, I, T>
    where
        'group: 'a,
    {
        self.counts_each_way(counts, counts)
    }

    /// The same for an alltoall, with the counts that go to each member, and those that come from each.
    pub fn counts_each_way<'a>(
        &self,
        to: &'a [usize],
        from: &'a [usize],
    ) -> Among<'a, 'scope, 'env, I, T>
    where
        'group: 'a,
    {
        let counts = Some([to, from]);
        Among { scope: Scope { ..self.scope }, group: self.group, counts, item: PhantomData }
    }

    /// Returns once every member has called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.run((Kind::Barrier, 0, None), None, Lease::borrowed(Span::writing(&mut [])))
    }

    /// Starts [`barrier`](Self::barrier).
    #[track_caller]
    pub fn ibarrier(&self) -> Result<Request<'scope, T, I>> {
        self.start((Kind::Barrier, 0, None), None, Vec::new().into())
    }

    calls! {
        /// Gives every member the root's items. The root does not wait for the others, unless the items are
        /// more than it could [send eagerly](crate::Config::eager_limit).
        Broadcast: broadcast, ibroadcast, [root] [] [] items
    }
    calls! {
        /// Replaces the root's items with those of all members combined, place by place.
        Reduce: reduce, ireduce, [root] [reduction] [] items
    }
    calls! {
        /// Replaces every member's items with those of all members combined, place by place.
        Allreduce: allreduce, iallreduce, [] [reduction] [] items
    }
    calls! {
        /// Puts each member's input in its block of the root's output.
        Gather: gather, igather, [root] [] [input] output
    }
    calls! {
        /// Gives each member its block of the root's input.
        Scatter: scatter, iscatter, [root] [] [input] output
    }
    calls! {
        /// Puts each member's input in its block of every member's output.
        Allgather: allgather, iallgather, [] [] [input] output
    }
    calls! {
        /// Gives each member its block of every member's input.
        Alltoall: alltoall, ialltoall, [] [] [input] output
    }
    calls! {
        /// Gives each member its block of all members' inputs combined.
        ReduceScatter: reduce_scatter, ireduce_scatter, [] [reduction] [input] output
    }

    /// A buffer as one block or, if it `has_many`, as one for each member.
    #[inline(always)]
    fn blocks(&self, whole: Span, has_many: bool, side: usize) -> Result<Blocks> {
        if !has_many {
            return Ok(Blocks::even(whole));
        }
        let (members, items) = (self.group.ranks().len(), whole.len() / size_of::<I>());
        let why = match self.counts.map(|counts| counts[side]) {
            None if items.is_multiple_of(members) => {
                return Ok(Blocks::at(whole.start(), whole.len() / members));
            }
            None => {
                format!("{items} items do not make {members} equal blocks: give their `counts`")
            }
            Some(counts) if counts.len() != members => {
                format!(
                    "there are {} counts for {members} members: give one for each",
                    counts.len()
                )
            }
            Some(counts)
                if counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count))
                    != Some(items) =>
            {
                format!("the counts do not add up to the {items} items of their buffer")
            }
            Some(counts) => {
                let mut start = whole.start();
                return Blocks::listed(counts.iter().map(|count| {
                    let block = Span::at(start, count * size_of::<I>());
                    start = block.nth(1).start();
                    Ok(Blocks::even(block))
                }));
            }
        };
        Err(Error::Argument { why })
    }

    #[inline(always)]
    fn call(
        &self,
        (kind, root, reduction): Terms<I>,
        input: Option<&Lease<I>>,
        output: &Lease<I>,
    ) -> Result<Call> {
        let endpoint = self.scope.endpoint;
        let me = self.group.roster(endpoint.rank(), endpoint.ranks())?.me;
        let (many_in, many_out) = kind.has_many(me == root);
        let signature =
            Number::of::<I>().filter(|_| kind != Kind::Barrier).map_or(0, Number::signature);
        Ok(Call {
            kind,
            root,
            input: self.blocks(input.unwrap_or(output).span, many_in, 0)?,
            output: self.blocks(output.span, many_out, 1)?,
            is_in_place: false,
            is_ragged: self.counts.is_some(),
            fold: reduction.map_or(Ok(Fold::NONE), Reduction::fold)?,
            signatures: [signature; 2],
        })
    }

    #[inline(always)]
    #[track_caller]
    fn run(&self, terms: Terms<I>, input: Option<Lease<I>>, output: Lease<I>) -> Result<()> {
        let call = &mut self.call(terms, input.as_ref(), &output)?;
        // SAFETY: the blocks lie within the leases, whose borrows last for this call.
        unsafe { self.scope.endpoint.run_collective(self.group, call) }
    }

    #[track_caller]
    fn start(
        &self,
        terms: Terms<I>,
        input: Option<Lease<I>>,
        output: Lease<I>,
    ) -> Result<Request<'scope, T, I>> {
        let call = &mut self.call(terms, input.as_ref(), &output)?;
        // SAFETY: the blocks lie within the leases. One that is borrowed lasts for `'env`.
        unsafe { self.scope.start_collective(self.group, (call, false), input, output) }
    }
}

impl<I, T: Threading> fmt::Debug for Among<'_, '_, '_, I, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Among").field("group", self.group).field("counts", &self.counts).finish()
    }
}

impl<'scope, T: Threading> Scope<'scope, '_, T> {
    /// # Safety
    /// The call's memory is within the leases or lasts as a borrowed lease must, and is otherwise as
    /// `Endpoint::run_collective` asks.
    #[track_caller]
    unsafe fn start_collective<I: Pod>(
        &self,
        group: &Group,
        call: (&mut Call, bool),
        input: Option<Lease<I>>,
        output: Lease<I>,
    ) -> Result<Request<'scope, T, I>> {
        let roster = group.roster(self.endpoint.rank(), self.endpoint.usable_ranks()?)?;
        let (len, caller) = (output.span.len(), Location::caller());
        let mut input = input.and_then(|mut lease| lease.take_allocation());
        let start = |engine: &mut Engine, _| {
            // SAFETY: the caller's promise. The collective's operation keeps the scope open until its end.
            let Some(mut run) = unsafe { engine.begin_collective(roster, call, (false, caller)) }?
            else {
                let key = Key::new(2 * group.id() + 1, 0, self.endpoint.rank() as u32);
                return Ok(Started::Done(Outcome::of(key, len as u64, End::Moved)));
            };
            run.input = input.take();
            Ok(engine.go_on_with(run, false, len, self.id))
        };
        // SAFETY: the caller's promise.
        unsafe { Request::recv(self.endpoint, output, start) }
    }
}

#[doc(hidden)]
impl<T: Threading> Endpoint<T> {
    /// Runs any collective. It is for the C library, and may change in any release.
    ///
    /// # Safety
    /// Until it returns, the blocks that `Call`'s table gives this member must stay valid and be written by
    /// nothing else, and those of the output must be writable and be read by nothing else.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn run_collective(&self, group: &Group, call: &mut Call) -> Result<()> {
        let (roster, caller) =
            (group.roster(self.rank(), self.usable_ranks()?)?, Location::caller());
        let started = self.access.with_spinning(
            #[inline(always)]
            |engine, may_spin| {
                // SAFETY: the caller's promise. Nothing returns or unwinds before the collective has ended.
                let run =
                    unsafe { engine.begin_collective(roster, (call, true), (may_spin, caller)) }?;
                Ok::<_, Error>(run.map(|run| {
                    AbortOnUnwind::during(|| engine.go_on_with(run, may_spin, 0, NO_SCOPE))
                }))
            },
        )?;
        let outcome = match started {
            None => return Ok(()),
            Some(Started::Done(outcome)) => outcome,
            Some(Started::Pending(id)) => AbortOnUnwind::during(|| self.see_through(id, caller))?,
        };
        outcome.result(0).map(drop)
    }

    /// Starts any collective, which meets the members' blocking calls if it `blocks`. It is for the C library, and may change in any release.
    ///
    /// # Safety
    /// As for `run_collective`, until the collective has ended or the endpoint has been dropped.
    #[track_caller]
    pub unsafe fn start_collective(
        &self,
        group: &Group,
        call: &mut Call,
        blocks: bool,
    ) -> Result<Request<'_, T>> {
        let output = Lease::borrowed(Span::writing(&mut []));
        // SAFETY: the caller's promise.
        unsafe { self.owned().start_collective(group, (call, blocks), None, output) }
    }
}
