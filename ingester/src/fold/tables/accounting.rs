//! What rate limits, fair share and users' turns remember about past runs. None costs anything until it is used.

use foldhash::{HashMap, HashSet};
use muster_model::change::{Change, LiveRun};
use muster_model::rate_limit::{RateLimit, TokenBucket};
use muster_model::usage::UsageHistory;
use muster_model::{Name, Position, Time};
use muster_proto::v1::Config;

use crate::error::Error;
use crate::fold::transaction::Transaction;
use crate::store::keys::Table;
use crate::store::{Snapshot, UsageKey};

/// The token buckets that limit how fast runs start, and each queue's recent use of each pool.
pub struct RunAccounting {
    /// By queue. The bucket that all queues share has an empty name.
    buckets: HashMap<Name, TokenBucket>,
    usage: HashMap<UsageKey, UsageHistory>,
    changed_buckets: HashSet<Name>,
    changed_usage: HashSet<UsageKey>,
    /// By queue and user, the latest round of this batch that started a job of theirs.
    new_turns: HashMap<(Name, String), Position>,
}

impl RunAccounting {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        Ok(Self {
            buckets: stored.token_buckets()?.into_iter().collect(),
            usage: stored.usage()?.into_iter().collect(),
            changed_buckets: HashSet::default(),
            changed_usage: HashSet::default(),
            new_turns: HashMap::default(),
        })
    }

    pub fn run_started(&mut self, run: &LiveRun, config: &Config) {
        if let Some(limit) = RateLimit::overall(config) {
            self.spend_token(Name::default(), limit, run.leased);
        }
        if let Some(limit) = RateLimit::per_queue(config) {
            self.spend_token(run.queue.clone(), limit, run.leased);
        }
        self.record_usage(run, run.leased, config, 1);
    }

    pub fn note_turn(&mut self, run: &LiveRun, round: Position) {
        if !run.shape.user.is_empty() {
            self.new_turns.insert((run.queue.clone(), run.shape.user.clone()), round);
        }
    }

    pub fn run_ended(&mut self, run: &LiveRun, now: Time, config: &Config) {
        self.record_usage(run, now, config, -1);
    }

    fn spend_token(&mut self, queue: Name, limit: RateLimit, now: Time) {
        let bucket = self.buckets.entry(queue.clone()).or_default();
        *bucket = limit.spend(*bucket, now, 1);
        self.changed_buckets.insert(queue);
    }

    /// `sign` is 1 for a run that starts, and -1 for one that ends.
    fn record_usage(&mut self, run: &LiveRun, now: Time, config: &Config, sign: i128) {
        let half_life = config.usage_half_life_seconds();
        if half_life == 0 {
            return;
        }
        let key = UsageKey { pool: run.pool().into(), queue: run.queue.clone() };
        let history = self.usage.entry(key.clone()).or_default();
        history.record(now, half_life, &run.shape.requests, sign);
        history.record(now, half_life, &run.shape.floating, sign);
        self.changed_usage.insert(key);
    }

    /// Writes the rows that this batch has changed, and announces them on the change feed.
    pub fn flush(&mut self, tx: &mut Transaction) {
        for queue in self.changed_buckets.drain() {
            let bucket = self.buckets[&queue];
            tx.batch.put(&Table::TokenBuckets.key().name(&queue), &bucket);
            tx.changes.push(Change::TokenBucket(queue, bucket));
        }
        for ((queue, user), position) in self.new_turns.drain() {
            tx.batch.put(&Table::UserTurns.key().name(&queue).name(&user), &position);
            tx.changes.push(Change::UserTurn { queue, user, position });
        }
        for key in self.changed_usage.drain() {
            let history = self.usage[&key].clone();
            let UsageKey { pool, queue } = key;
            tx.batch.put(&Table::Usage.key().name(&pool).name(&queue), &history);
            tx.changes.push(Change::Usage { pool, queue, history });
        }
    }
}
