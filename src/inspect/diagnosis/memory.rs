//! Ranks that swell, and ranks that left something behind.

use crate::inspect::snapshot::{Fault, Finding, Pair, Rank, Snapshot, State};
use crate::report::list;
use crate::units::{counted, size, total};

/// A rank is unlike the others if it exceeds their median by half, and by at least this.
const LEAST_EXCESS: u64 = 4 << 20;
/// The outliers that get a finding each.
const MOST_OUTLIERS: usize = 4;

pub(super) fn outliers(job: &Snapshot) -> Vec<Finding> {
    let mut sized: Vec<_> =
        job.ranks.iter().filter_map(|rank| Some((rank.process.as_ref()?.private, rank))).collect();
    sized.sort_by_key(|&(private, _)| private);
    let Some(&(usual, typical)) = sized.get(sized.len().saturating_sub(1) / 2) else {
        return Vec::new();
    };
    sized.retain(|&(private, _)| private.saturating_sub(usual) >= LEAST_EXCESS.max(usual / 2));
    let (rest, largest) = sized.split_at(sized.len().saturating_sub(MOST_OUTLIERS));
    let finding = |&(private, rank): &(u64, &Rank)| outlier(rank, private, typical, usual);
    let mut findings: Vec<_> = largest.iter().rev().map(finding).collect();
    if !rest.is_empty() {
        let mut ranks: Vec<_> = rest.iter().map(|(_, rank)| rank.rank).collect();
        ranks.sort_unstable();
        let text = format!("memory is also unusually large in {}.", list(&ranks));
        findings.push(Finding::new(Fault::UnusualMemory, ranks, Vec::new(), text));
    }
    findings
}

fn outlier(rank: &Rank, private: u64, typical: &Rank, usual: u64) -> Finding {
    let more = |part: fn(&Rank) -> u64| part(rank).saturating_sub(part(typical));
    let heap = more(|rank| rank.messages.as_ref().map_or(0, |messages| messages.heap));
    let buffers = more(|rank| {
        let receiving = rank.messages.as_ref().map_or(0, |messages| messages.receive_buffers);
        total([rank.send_buffers, receiving])
    });
    let excess = private - usual;
    let cause = match &rank.messages {
        Some(messages) if heap >= excess / 2 => format!(
            "The transport accounts for {} of the difference: it holds {}, {} and {}",
            size(heap.min(excess)),
            counted(messages.unexpected_messages, "unexpected message"),
            counted(rank.pending_sends.now, "pending send"),
            counted(messages.posted_receives, "posted receive"),
        ),
        _ if total([heap, buffers]) >= excess / 2 => format!(
            "Its unfinished transfers hold {} more of the program's buffers, which may account for \
             that: finish some before starting more",
            size(buffers),
        ),
        Some(_) => format!(
            "The transport does not account for that, as it holds only {} more there: look in the \
             program",
            size(total([heap, buffers])),
        ),
        None => "The transport does not account for that: look in the program, or in the layer \
                 above, such as Open MPI's ob1, which keeps unexpected messages without bound"
            .into(),
    };
    let (number, private, usual) = (rank.rank, size(private), size(usual));
    let text =
        format!("rank {number} has {private} of private memory, where {usual} is usual. {cause}.");
    Finding::new(Fault::UnusualMemory, vec![number], Vec::new(), text)
}

pub(super) fn leak(job: &Snapshot, rank: &Rank) -> Option<Finding> {
    if rank.state != State::Closed {
        return None;
    }
    let pairs = || job.pairs_into(rank.rank);
    let (requests, unexpected) =
        rank.messages.as_ref().map_or((0, 0), |m| (m.leaked_requests, m.unexpected_messages));
    let unread = |pair: &Pair| pair.unread_entries;
    let leaks = [
        (requests, "request", "never finished or dropped"),
        (total(pairs().map(unread).chain([unexpected])), "message", "never received"),
        (rank.pending_sends.now, "pending send", "never sent"),
        (total(pairs().map(|pair| pair.fragments_held)), "fragment", "never returned"),
    ];
    let leaks = leaks.iter().filter(|leak| leak.0 > 0);
    let leaks: Vec<_> =
        leaks.map(|(n, noun, how)| format!("{} {how}", counted(*n, noun))).collect();
    let lost = |pair: &&Pair| {
        let unexpected = pair.messages.as_ref().map_or(0, |messages| messages.unexpected_messages);
        pair.sender != rank.rank && total([unread(pair), pair.fragments_held, unexpected]) > 0
    };
    let senders: Vec<_> = pairs().filter(lost).map(|pair| pair.sender).collect();
    let mut text = format!("rank {} closed with {}", rank.rank, leaks.join(", "));
    if !senders.is_empty() {
        text += &format!(", so what came from {} is lost", list(&senders));
    }
    text += ". Receive everything, and finish every request, before closing.";
    (!leaks.is_empty()).then(|| Finding::new(Fault::Leak, vec![rank.rank], senders, text))
}
