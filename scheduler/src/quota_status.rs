//! Reports what each queue with quota, and each cohort of such queues, has and uses.

use foldhash::{HashMap, HashSet};
use muster_proto::v1::QuotaStatus;
use muster_proto::v1::quota_status::Use;

use crate::ledger::ResourceLedger;
use crate::quotas::{AccountIndex, OwnerIndex, QuotaTree, WHOLE_COHORT};
use crate::view::View;

/// How many lone jobs and gangs a queue has. A gang counts as one.
#[derive(Clone, Copy, Default)]
struct WorkCounts {
    waiting: u64,
    running: u64,
}

/// Returns the status of every cohort and every queue with quota. Each cohort is followed by its members: cohorts
/// first, and by name.
pub fn describe_quotas(view: &mut View) -> Vec<QuotaStatus> {
    view.ledger.refresh();
    let counts = count_work(view);
    let tree = &view.ledger.quotas.tree;
    let describe = |index: OwnerIndex| {
        let owner = &tree.owners[index];
        let work = counts.get(&*owner.name).copied().filter(|_| !owner.is_cohort).unwrap_or_default();
        QuotaStatus {
            name: owner.name.clone(),
            is_cohort: owner.is_cohort,
            cohort: owner.terms.cohort.clone(),
            depth: owner.depth as u32,
            uses: owner.accounts.iter().map(|&account| describe_account(&view.ledger, account)).collect(),
            share: in_thousandths(tree.share(index, &[])),
            waiting: work.waiting,
            running: work.running,
            inactive_reason: owner.inactive.as_ref().map(|reason| reason.code.into()).unwrap_or_default(),
            inactive_message: owner.inactive.as_ref().map(|reason| reason.message.clone()).unwrap_or_default(),
        }
    };
    depth_first(tree).into_iter().map(describe).collect()
}

fn count_work(View { waiting, ledger }: &View) -> HashMap<&str, WorkCounts> {
    let mut by_queue = HashMap::<&str, WorkCounts>::default();
    for (queue, backlog) in &waiting.subqueues {
        by_queue.entry(queue).or_default().waiting += backlog.subqueues().map(|subqueue| subqueue.size).sum::<u64>();
    }
    for gang in waiting.gangs.iter().filter(|gang| gang.running.is_empty() && !gang.queued.is_empty()) {
        by_queue.entry(&gang.state.queue).or_default().waiting += 1;
    }
    let mut counted_gangs = HashSet::default();
    for run in ledger.fleet.runs() {
        if run.gang.is_none_or(|gang| counted_gangs.insert(gang)) {
            by_queue.entry(ledger.queues.name(run.queue)).or_default().running += 1;
        }
    }
    by_queue
}

fn depth_first(tree: &QuotaTree) -> Vec<OwnerIndex> {
    let mut order: Vec<_> = (0..tree.owners.len()).collect();
    order.sort_by_cached_key(|&index| {
        let owners = tree.path_to_root(index).map(|index| &tree.owners[index]);
        let mut path: Vec<_> = owners.map(|owner| (!owner.is_cohort, &owner.name)).collect();
        path.reverse();
        path
    });
    order
}

/// An owner that borrows anything at all shows a share of at least 1.
fn in_thousandths(share: u128) -> i64 {
    match share {
        0 => 0,
        u128::MAX => i64::MAX,
        _ => (share.saturating_mul(1000) / WHOLE_COHORT).max(1).try_into().unwrap_or(i64::MAX),
    }
}

fn describe_account(ledger: &ResourceLedger, index: AccountIndex) -> Use {
    let accounts = &ledger.quotas.tree.accounts;
    let account = &accounts[index];
    let clamped = |amount: i128| amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    Use {
        flavor: ledger.shapes.flavors.name(account.flavor).to_owned(),
        resource: ledger.shapes.resources.name(account.resource).to_owned(),
        quota: clamped(account.quota),
        used: clamped(account.used),
        borrowed: clamped((account.used - account.quota).max(0)),
        available: clamped(accounts.available(index)),
        borrowing_limit: account.borrowing_limit,
        lending_limit: account.lending_limit,
    }
}
