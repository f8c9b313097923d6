//! Every collective gives what a plain reference does, whatever else is under way.

use std::collections::VecDeque;

use fastrand::Rng;
use shmfifo::message::{
    Among, Endpoint, Group, Operator, Reduction, Request, SharedEndpoint, Threading,
};
use shmfifo::{BudgetPolicy, Config, WaitPolicy};

use crate::common::Job;

/// The smallest file, and no budget, so that even a step that goes as a message must be asked for.
/// Many ranks then take seconds for a collective, which is no stall.
fn smallest() -> Config {
    let least = Config::new().free_list_limit(1).fragment_size(1024).pool_size(1024).budget(0);
    least.stall_timeout(std::time::Duration::from_secs(600))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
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

/// One collective, as every member draws it from one seed.
#[derive(Debug)]
struct Plan {
    seed: u64,
    kind: Kind,
    members: usize,
    root: usize,
    most: usize,
    is_ragged: bool,
    commutes: bool,
    blocks: bool,
}

/// Composes two maps `x -> ax + b`, which is associative and does not commute.
fn compose(first: u64, second: u64) -> u64 {
    let ([a, b], [c, d]) =
        (bytemuck::cast::<_, [u32; 2]>(first), bytemuck::cast::<_, [u32; 2]>(second));
    bytemuck::cast([a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)])
}

impl Plan {
    fn draw(seed: u64, members: usize) -> Self {
        use Kind::*;
        let mut random = Rng::with_seed(seed);
        let kinds = [
            Barrier,
            Broadcast,
            Reduce,
            Allreduce,
            Gather,
            Scatter,
            Allgather,
            Alltoall,
            ReduceScatter,
        ];
        let longest =
            [2, 12, 130, 1100, 9000 / members.isqrt(), 70_000 / members][random.usize(..6)];
        let (kind, root, most) =
            (kinds[random.usize(..9)], random.usize(..members), random.usize(..=longest));
        Self {
            seed,
            kind,
            members,
            root,
            most,
            is_ragged: random.bool(),
            commutes: random.bool(),
            blocks: random.bool(),
        }
    }

    /// The items that one member has for another. A reduction's do not depend on who has them.
    fn count(&self, from: usize, to: usize) -> usize {
        let pair = match self.kind {
            _ if !self.is_ragged => return self.most,
            Kind::Barrier | Kind::Broadcast | Kind::Reduce | Kind::Allreduce => return self.most,
            Kind::Gather | Kind::Allgather => from,
            Kind::Scatter | Kind::ReduceScatter => to,
            Kind::Alltoall => from * 100 + to,
        };
        let mut random = Rng::with_seed(self.seed ^ (pair as u64 + 1) << 32);
        random.usize(..=self.most) * random.usize(..3).min(1)
    }

    fn block(&self, from: usize, to: usize) -> Vec<u64> {
        let is_personal = matches!(self.kind, Kind::Scatter | Kind::Alltoall | Kind::ReduceScatter);
        let mut random = Rng::with_seed(
            self.seed ^ (from as u64) << 40 ^ ((to * usize::from(is_personal)) as u64) << 52,
        );
        Vec::from_iter((0..self.count(from, to)).map(|_| random.u64(..) | 1))
    }

    fn combined(&self, to: usize) -> Vec<u64> {
        let combine = if self.commutes { u64::wrapping_add } else { compose };
        let all = (0..self.members).map(|from| self.block(from, to));
        all.reduce(|sum, next| sum.iter().zip(next).map(|(&a, b)| combine(a, b)).collect()).unwrap()
    }

    /// A member's input, and its output before and after.
    fn buffers(&self, me: usize) -> [Vec<u64>; 3] {
        let (own, is_root) = (self.block(me, me), me == self.root);
        let given = || (0..self.members).flat_map(|to| self.block(me, to)).collect();
        let got = || (0..self.members).flat_map(|from| self.block(from, me)).collect();
        let (input, after) = match self.kind {
            Kind::Barrier => (vec![], vec![]),
            Kind::Broadcast => return [vec![], own, self.block(self.root, me)],
            Kind::Reduce if !is_root => return [vec![], own.clone(), own],
            Kind::Reduce | Kind::Allreduce => return [vec![], own, self.combined(me)],
            Kind::Gather => (own, if is_root { got() } else { vec![] }),
            Kind::Scatter => (if is_root { given() } else { vec![] }, self.block(self.root, me)),
            Kind::Allgather => (own, got()),
            Kind::Alltoall => (given(), got()),
            Kind::ReduceScatter => (given(), self.combined(me)),
        };
        [input, vec![0; after.len()], after]
    }

    /// Runs it, or else starts it and returns its request with the result that it should have.
    fn play<'a, T: Threading>(
        &self,
        all: &Among<'_, 'a, 'static, u64, T>,
        me: usize,
    ) -> Option<(Request<'a, T, u64>, Vec<u64>)> {
        let to = Vec::from_iter((0..self.members).map(|to| self.count(me, to)));
        let from = Vec::from_iter((0..self.members).map(|from| self.count(from, me)));
        let ragged = all.counts_each_way(&to, &from);
        let (all, root) = (if self.is_ragged { &ragged } else { all }, self.root);
        let how = if self.commutes { Operator::Sum.into() } else { Reduction::with(compose) };
        let [input, mut output, expected] = self.buffers(me);
        if !self.blocks {
            let request = match self.kind {
                Kind::Barrier => all.ibarrier(),
                Kind::Broadcast => all.ibroadcast(root, output),
                Kind::Reduce => all.ireduce(root, how, output),
                Kind::Allreduce => all.iallreduce(how, output),
                Kind::Gather => all.igather(root, input, output),
                Kind::Scatter => all.iscatter(root, input, output),
                Kind::Allgather => all.iallgather(input, output),
                Kind::Alltoall => all.ialltoall(input, output),
                Kind::ReduceScatter => all.ireduce_scatter(how, input, output),
            };
            return Some((request.unwrap(), expected));
        }
        let ended = match self.kind {
            Kind::Barrier => all.barrier(),
            Kind::Broadcast => all.broadcast(root, &mut output),
            Kind::Reduce => all.reduce(root, how, &mut output),
            Kind::Allreduce => all.allreduce(how, &mut output),
            Kind::Gather => all.gather(root, &input, &mut output),
            Kind::Scatter => all.scatter(root, &input, &mut output),
            Kind::Allgather => all.allgather(&input, &mut output),
            Kind::Alltoall => all.alltoall(&input, &mut output),
            Kind::ReduceScatter => all.reduce_scatter(how, &input, &mut output),
        };
        assert!(ended.is_ok() && output == expected, "member {me} of {self:?}: {ended:?}");
        None
    }
}

/// Plays so many collectives on these groups, with up to `in_flight` under way, which end in no set order.
fn play<T: Threading>(
    world: &Endpoint<T>,
    groups: &[Group],
    seed: u64,
    count: u64,
    in_flight: usize,
) {
    let (mut pending, mut own) = (VecDeque::new(), Rng::with_seed(world.rank() as u64));
    let check = |(plan, (request, expected)): (Plan, (Request<'_, T, u64>, Vec<u64>))| {
        assert!(request.into_vec().unwrap().1 == expected, "rank {} in {plan:?}", world.rank());
    };
    for seed in seed * count..(seed + 1) * count {
        let group = &groups[Rng::with_seed(!seed).usize(..groups.len())];
        let Some(me) = group.member(world.rank()) else { continue };
        let plan = Plan::draw(seed, group.ranks().len());
        let started = plan.play(&world.typed().among(group), me);
        pending.extend(started.map(|started| (plan, started)));
        if pending.len() > in_flight {
            check(pending.remove(own.usize(..pending.len())).unwrap());
        }
    }
    pending.into_iter().rev().for_each(check);
}

/// All the ranks, the same backwards, and two parts that overlap.
fn groups<T: Threading>(world: &Endpoint<T>, first_id: u32) -> Vec<Group> {
    let all = Vec::from_iter(0..world.ranks());
    let lists = [
        all.clone(),
        all.iter().rev().copied().collect(),
        all[all.len() / 3..].into(),
        all[..all.len().div_ceil(2)].into(),
    ];
    lists.into_iter().zip(first_id..).map(|(list, id)| world.group(id, list).unwrap()).collect()
}

fn quietly(ranks: usize, config: &Config) -> Job<'static> {
    Job::new(ranks, config).check_stderr(|stderr| assert_eq!(stderr.concat(), ""))
}

#[test]
fn all_collectives_are_right_on_1_to_33_ranks() {
    for ranks in 1..=33 {
        let config = if ranks % 2 == 0 { smallest() } else { Config::new() };
        quietly(ranks, &config)
            .run_world(|world| play(world, &groups(world, 1), ranks as u64, 60, 5));
    }
}

#[test]
fn they_are_right_at_length_in_small_groups_and_in_a_tree() {
    let sleepy = Config::new().wait(WaitPolicy::Sleep).kernel_copy(false);
    let strict = smallest().budget(4096).budget_policy(BudgetPolicy::Error);
    for (config, seed) in [Config::new(), smallest(), sleepy, strict].iter().zip(100..) {
        for (ranks, count) in [(2, 1500), (3, 600), (40, 80)] {
            quietly(ranks, config)
                .run_world(|world| play(world, &groups(world, 1), seed, count, 3));
        }
    }
}

#[test]
fn more_may_be_under_way_than_there_are_cells() {
    for config in [Config::new(), smallest()] {
        quietly(3, &config).run_world(|world| play(world, &groups(world, 1), 7, 900, 200));
    }
}

#[test]
fn threads_each_run_their_own_groups() {
    for config in [Config::new(), smallest()] {
        quietly(3, &config).run(|segment, rank| {
            let world = &SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
            std::thread::scope(|scope| {
                for thread in 1..4 {
                    scope.spawn(move || {
                        play(world, &groups(world, 10 * thread), thread.into(), 200, 3)
                    });
                }
            });
        });
    }
}

#[test]
fn an_id_can_be_used_again_with_other_members() {
    quietly(4, &Config::new()).run_world(|world| {
        let everyone = world.group(0, 0..4).unwrap();
        for round in 0..300 {
            let group = world.group(1, (0..4).filter(|rank| *rank != round % 5)).unwrap();
            if group.member(world.rank()).is_some() {
                play(world, std::slice::from_ref(&group), round as u64, 2, 1);
                world.retire(&group).unwrap();
            }
            world.typed::<u8>().among(&everyone).barrier().unwrap();
        }
    });
}

#[test]
fn a_sum_of_floats_has_the_bits_of_one_order_however_it_travels() {
    let item = |rank: usize, n: usize| {
        (Rng::with_seed((rank * 100_000 + n) as u64).f64() - 0.5) * 1e3f64.powi(rank as i32 % 5)
    };
    for (ranks, config) in
        [(2, Config::new()), (7, Config::new()), (7, smallest()), (35, Config::new())]
    {
        quietly(ranks, &config).run_world(|world| {
            let everyone = world.group(1, 0..ranks).unwrap();
            for count in [1, 100, 3000, 40_000] {
                let mut items = Vec::from_iter((0..count).map(|n| item(world.rank(), n)));
                world.typed::<f64>().among(&everyone).allreduce(Operator::Sum, &mut items).unwrap();
                let expected = |n| {
                    (0..ranks).rev().map(|rank| item(rank, n)).reduce(|sum, x| x + sum).unwrap()
                };
                assert!(
                    items.iter().enumerate().all(|(n, sum)| sum.to_bits() == expected(n).to_bits())
                );
            }
        });
    }
}
