//! Where a call was made, in words: its place, and the callers that led there.

use super::labels::Call;
use super::site::{GAP, Site};

/// The most callers that are shown. Beyond that, those in the middle are left out.
const MOST_CALLERS: usize = 6;

/// Gives these calls their functions, files and lines, with the `symbols` feature. Each comes with the ID
/// of a process through which its rank's files may be found.
pub(crate) fn symbolize<'a>(calls: impl Iterator<Item = (&'a mut Call, u32)>) {
    let addresses =
        |call: &Call| call.sites.iter().map(|site| vec![site.address(site.pc)]).collect();
    let mut all: Vec<(Vec<Vec<String>>, _, _)> =
        calls.map(|(call, pid)| (addresses(call), call, pid)).collect();
    #[cfg(feature = "symbols")]
    {
        let sites = all.iter_mut().flat_map(|(frames, call, pid)| {
            call.sites.iter().zip(frames).map(|(site, frames)| (site, *pid, frames))
        });
        super::symbols::fill_in(sites.collect());
    }
    for (frames, call, _) in all.iter_mut().filter(|(frames, ..)| !frames.is_empty()) {
        call.sites = Vec::<Site>::new();
        call.callers.splice(..0, frames.concat());
        call.place = Some(call.callers.remove(0));
        if call.callers.len() > MOST_CALLERS {
            call.callers.splice(1..call.callers.len() + 2 - MOST_CALLERS, [GAP.into()]);
        }
    }
}

/// The line that follows a call's row.
pub(super) fn callers_line(callers: &[String]) -> Option<String> {
    let callers = callers.iter().map(|caller| caller.strip_prefix("at ").unwrap_or(caller));
    let callers = Vec::from_iter(callers).join(", from ");
    (!callers.is_empty()).then(|| format!("      called from {callers}"))
}

/// The sites of the calls that return to these addresses in a process and, if it `may_sleep`, those of its first
/// thread's frames if that does.
pub(super) fn sites_in(
    pid: u32,
    addresses: &[u64],
    may_sleep: bool,
) -> (Vec<Option<Site>>, Vec<Site>) {
    #[cfg(feature = "symbols")]
    let found = {
        let process = super::frames::Process::of(pid);
        (process.sites(addresses), if may_sleep { process.sleeper() } else { vec![] })
    };
    #[cfg(not(feature = "symbols"))]
    let (found, _) = ((vec![], vec![]), (pid, addresses, may_sleep));
    found
}

/// Such as "step at grid.c:7, called from main at grid.c:20".
pub(super) fn in_one_line(call: &Call) -> Option<String> {
    let callers = callers_line(&call.callers).map(|line| format!(", {}", line.trim_start()));
    Some(call.place.clone()? + &callers.unwrap_or_default())
}

/// The place of a call of this process, with its callers. With no `sites`, it is the call that returns to
/// `pc`. It is for the C library, and may change in any release.
#[cfg(feature = "symbols")]
pub fn locate(mut sites: Vec<Site>, pc: u64) -> Option<String> {
    if sites.is_empty() {
        sites.extend(sites_in(std::process::id(), &[pc], false).0.pop()?);
    }
    let mut call = Call { sites, ..Call::default() };
    symbolize(std::iter::once((&mut call, std::process::id())));
    in_one_line(&call)
}
