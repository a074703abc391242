//! What holds back new jobs although there is room. No limit ends a run.

use std::collections::BTreeMap;

use muster_model::Time;
use muster_model::pace::RateLimit;

use super::draft::Draft;
use crate::needs::{ClassIndex, Need, Sparse, Vector};
use crate::queues::QueueSlot;

pub enum Limit {
    /// On a queue's jobs of one priority class, or on all its jobs.
    Queue {
        dimension: usize,
        class: Option<ClassIndex>,
        cap: i128,
    },
    Floating {
        dimension: usize,
        cap: i128,
    },
    /// Of the queue, or of all queues together.
    Rate {
        queue: Option<QueueSlot>,
        until: Time,
    },
}

fn part_of(total: i128, fraction: f64) -> i128 {
    total.saturating_mul((fraction * 1e9).round() as i128) / 1_000_000_000
}

impl Draft<'_> {
    /// The job or gang that crosses this limit still starts.
    pub fn has_reached_round_limit(&self) -> bool {
        let own = Some(&self.pool().settings.maximum_resource_fraction_to_schedule).filter(|own| !own.is_empty());
        let fractions = own.unwrap_or(&self.ledger.config.maximum_resource_fraction_to_schedule);
        !fractions.is_empty()
            && self.pass.scheduled.iter().any(|(dimension, amount)| {
                let fraction = fractions.get(&self.ledger.needs.dimensions.names[dimension]);
                fraction.is_some_and(|&fraction| amount > part_of(self.pool().shares.total.get(dimension), fraction))
            })
    }

    /// The most of a resource that a queue may have in this pool, in one class or in all, if it is limited.
    pub fn cap(
        &self,
        queue: QueueSlot,
        class: Option<ClassIndex>,
        dimension: usize,
        total: &Vector<i128>,
    ) -> Option<i128> {
        let (ledger, pool) = (&*self.ledger, self.pool());
        let (definition, resource) =
            (ledger.queues[queue].definition.as_ref()?, &ledger.needs.dimensions.names[dimension]);
        let find = |fractions: Option<&BTreeMap<String, f64>>| fractions?.get(resource).copied();
        let fraction = match class.map(|class| &ledger.needs.classes.names[class]) {
            None => find(Some(&definition.resource_limits)),
            Some(class) => {
                let own = definition.resource_limits_by_priority_class_name.get(class);
                let own_here = own.and_then(|own| own.maximum_resource_fraction_by_pool.get(&*pool.name));
                find(own_here.map(|it| &it.maximum_resource_fraction))
                    .or_else(|| find(own.map(|it| &it.maximum_resource_fraction)))
                    .or_else(|| {
                        find(
                            pool.settings
                                .maximum_resource_fraction_per_queue
                                .get(class)
                                .map(|it| &it.maximum_resource_fraction),
                        )
                    })
                    .or_else(|| {
                        find(
                            ledger.config.priority_classes.get(class).map(|it| &it.maximum_resource_fraction_per_queue),
                        )
                    })
            }
        };
        fraction.map(|fraction| part_of(total.get(dimension), fraction))
    }

    /// The first limit on amounts that `charge` would pass. `from_nothing` asks whether it ever could be within them.
    pub fn amount_limit(&self, queue: QueueSlot, need: &Need, charge: &Sparse, from_nothing: bool) -> Option<Limit> {
        let (ledger, pool) = (&*self.ledger, self.pool());
        let has_caps = ledger.config_has_caps || ledger.queues[queue].has_caps();
        if !has_caps && ledger.config.floating_resources.is_empty() && need.shape.floating.is_empty() {
            return None;
        }
        let total = if from_nothing { &pool.potential } else { &pool.shares.total };
        charge.iter().find_map(|&(dimension, amount)| {
            let passes = |used: i128, cap: i128| i128::from(amount) + if from_nothing { 0 } else { used } > cap;
            let name = &ledger.needs.dimensions.names[dimension];
            let floats = need.shape.floating.contains_key(name)
                || ledger.config.floating_resources.iter().any(|it| it.name == *name);
            if floats && passes(pool.shares.allocated.get(dimension), total.get(dimension)) {
                return Some(Limit::Floating { dimension, cap: total.get(dimension) });
            }
            [Some(need.class), None].into_iter().find_map(|class| {
                let cap = self.cap(queue, class, dimension, total)?;
                passes(pool.shares.amount(queue, class, dimension), cap).then_some(Limit::Queue {
                    dimension,
                    class,
                    cap,
                })
            })
        })
    }

    pub fn rate_limit(&self, queue: QueueSlot, jobs: usize) -> Option<Limit> {
        let config = &self.ledger.config;
        let limits = [(None, RateLimit::overall(config)), (Some(queue), RateLimit::per_queue(config))];
        let waits = limits
            .into_iter()
            .filter_map(|(queue, limit)| Some((limit?.allows_at(self.pace(queue), jobs as u32), queue)));
        waits
            .max_by_key(|&(until, queue)| (until, queue.is_some()))
            .filter(|&(until, _)| until > self.now)
            .map(|(until, queue)| Limit::Rate { queue, until })
    }

    pub fn is_limited(&self, queue: QueueSlot, need: &Need, charge: &Sparse, jobs: usize) -> bool {
        let limit = self.amount_limit(queue, need, charge, false).or_else(|| self.rate_limit(queue, jobs));
        if let Some(Limit::Rate { until, .. }) = limit {
            self.wake_at(until);
        }
        limit.is_some()
    }
}
