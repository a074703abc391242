//! Builds the trees of queues and cohorts, with their accounts, from the quota definitions.
//!
//! Any set of definitions gives a result. A queue whose definition cannot work, because it names a flavor that does
//! not exist, say, is marked as inactive and admits nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use muster_model::quota::{self, MAX_DEPTH};
use muster_proto::v1::quota_change::Kind;
use muster_proto::v1::quota_terms::{Stop, Victims};
use muster_proto::v1::{Allowance, Flavor, QuotaTerms};

use super::accounts::{AccountIndex, OwnerIndex, QuotaAccount};
use super::definitions::QuotaDefinitions;
use super::layout::AccountLayout;
use super::tree::{InactiveReason, QuotaOwner, QuotaTree};
use crate::indexes::{FlavorIndex, ResourceIndex};
use crate::queues::QueueViews;
use crate::shapes::IndexedShapes;

/// Returns the trees with nothing in use.
pub fn build_tree(definitions: &QuotaDefinitions, queues: &mut QueueViews, shapes: &mut IndexedShapes) -> QuotaTree {
    let mut builder = QuotaTreeBuilder::default();
    builder.add_owners(definitions);
    builder.set_depths();
    builder.add_declared_accounts(shapes);
    builder.link_accounts_to_cohorts();
    builder.set_borrowable();
    builder.prepare_queues(definitions, queues, shapes);
    builder.tree
}

#[derive(Default)]
struct QuotaTreeBuilder {
    tree: QuotaTree,
    accounts: HashMap<AccountKey, AccountIndex>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct AccountKey {
    owner: OwnerIndex,
    flavor: FlavorIndex,
    resource: ResourceIndex,
}

impl QuotaTreeBuilder {
    /// A cohort exists as soon as it is named, with or without a definition.
    fn add_owners(&mut self, definitions: &QuotaDefinitions) {
        let owners = &mut self.tree.owners;
        let mut cohorts = BTreeMap::new();
        for definition in definitions.iter().filter(|change| matches!(change.kind(), Kind::Cohort | Kind::Queue)) {
            let Some(terms) = quota::terms(definition) else { continue };
            let name = definition.name.clone();
            let is_cohort = definition.kind() == Kind::Cohort;
            if is_cohort {
                cohorts.insert(name.clone(), owners.len());
            }
            owners.push(QuotaOwner { name, is_cohort, terms: terms.clone(), ..Default::default() });
        }
        for owner in 0..owners.len() {
            let name = owners[owner].terms.cohort.clone();
            if name.is_empty() {
                continue;
            }
            let cohort = *cohorts.entry(name.clone()).or_insert_with(|| {
                owners.push(QuotaOwner { name, is_cohort: true, ..Default::default() });
                owners.len() - 1
            });
            owners[owner].parent = Some(cohort);
        }
    }

    /// Also cuts off the owners that are too deep, which those in or below a cycle are.
    fn set_depths(&mut self) {
        let depth_of = |owner| self.tree.path_to_root(owner).skip(1).take(MAX_DEPTH + 1).count();
        let depths: Vec<_> = (0..self.tree.owners.len()).map(depth_of).collect();
        for (owner, depth) in self.tree.owners.iter_mut().zip(depths) {
            if depth <= MAX_DEPTH {
                owner.depth = depth;
            } else {
                let message = format!("The cohorts above it form a cycle, or are more than {MAX_DEPTH} deep.");
                owner.parent = None;
                owner.inactive = Some(InactiveReason { code: "CohortCycle", message });
            }
        }
    }

    fn add_account(&mut self, key: AccountKey, allowance: Allowance) -> AccountIndex {
        let account = self.tree.accounts.push(QuotaAccount {
            owner: key.owner,
            flavor: key.flavor,
            resource: key.resource,
            quota: allowance.nominal.max(0).into(),
            borrowing_limit: allowance.borrowing_limit.map(|limit| limit.max(0)),
            lending_limit: allowance.lending_limit.map(|limit| limit.max(0)),
            ..Default::default()
        });
        self.tree.owners[key.owner].accounts.push(account);
        self.accounts.insert(key, account);
        account
    }

    /// Adds each owner's accounts in the order that [`AccountLayout`] expects.
    fn add_declared_accounts(&mut self, shapes: &mut IndexedShapes) {
        for owner in 0..self.tree.owners.len() {
            for group in self.tree.owners[owner].terms.groups.clone() {
                for flavor_quota in &group.flavors {
                    for (column, resource) in group.resources.iter().enumerate() {
                        let flavor = shapes.flavors.intern(&flavor_quota.flavor);
                        let resource = shapes.resources.intern(resource);
                        let allowance = flavor_quota.allowances.get(column).copied().unwrap_or_default();
                        self.add_account(AccountKey { owner, flavor, resource }, allowance);
                    }
                }
            }
        }
    }

    /// Gives each cohort an account for every account of its members, and adds to it what they lend. The deepest go
    /// first, since what a cohort lends depends on what it has been lent.
    fn link_accounts_to_cohorts(&mut self) {
        let mut deepest_first: Vec<_> = (0..self.tree.owners.len()).collect();
        deepest_first.sort_by_key(|&owner| Reverse(self.tree.owners[owner].depth));
        for owner in deepest_first {
            let Some(cohort) = self.tree.owners[owner].parent else { continue };
            for child in self.tree.owners[owner].accounts.clone() {
                let QuotaAccount { flavor, resource, .. } = self.tree.accounts[child];
                let key = AccountKey { owner: cohort, flavor, resource };
                let declared = self.accounts.get(&key).copied();
                let parent = declared.unwrap_or_else(|| self.add_account(key, Allowance::default()));

                let account = &mut self.tree.accounts[child];
                account.guaranteed =
                    account.lending_limit.map_or(0, |limit| (account.quota - i128::from(limit)).max(0));
                account.parent = Some(parent);
                let lent = account.quota - account.guaranteed;
                self.tree.accounts[parent].quota += lent;
                self.tree.accounts[parent].children.push(child);
            }
        }
    }

    fn set_borrowable(&mut self) {
        let QuotaTree { owners, accounts, .. } = &mut self.tree;
        let mut by_cohort = HashMap::default();
        for owner in 0..owners.len() {
            let Some(cohort) = owners[owner].parent else { continue };
            let borrowable = by_cohort.entry(cohort).or_insert_with(|| {
                let mut by_resource = BTreeMap::<_, i128>::new();
                for &account in &owners[cohort].accounts {
                    *by_resource.entry(accounts[account].resource).or_default() += accounts.ceiling(account);
                }
                by_resource.into_iter().filter(|&(_, amount)| amount > 0).collect::<Vec<_>>()
            });
            owners[owner].borrowable.clone_from(borrowable);
        }
    }

    /// Works out what only queues have, and cohorts do not.
    fn prepare_queues(&mut self, definitions: &QuotaDefinitions, queues: &mut QueueViews, shapes: &mut IndexedShapes) {
        let tree = &mut self.tree;
        let queue_owners: Vec<_> = (0..tree.owners.len()).filter(|&owner| !tree.owners[owner].is_cohort).collect();
        let reclaimers = queue_owners.iter().filter(|&&owner| tree.owners[owner].terms.reclaim() != Victims::Never);
        let roots_with_reclaim: HashSet<_> = reclaimers.map(|&owner| tree.path_to_root(owner).last()).collect();
        let mut layouts = IndexSet::new();
        for index in queue_owners {
            let may_be_reclaimed_from = roots_with_reclaim.contains(&tree.path_to_root(index).last());
            let owner = &mut tree.owners[index];
            let is_draining = owner.terms.stop() == Stop::HoldAndDrain;
            owner.layout = layouts.insert_full(AccountLayout::new(&owner.terms, shapes)).0;
            owner.lists_runs = is_draining || owner.terms.within_queue() != Victims::Never || may_be_reclaimed_from;
            if owner.inactive.is_none() {
                owner.inactive = why_inactive(&owner.terms, definitions);
            }
            if is_draining {
                tree.draining.push(index);
            }
            let queue = queues.intern(&owner.name);
            if queue >= tree.owner_by_queue.len() {
                tree.owner_by_queue.resize(queue + 1, None);
            }
            tree.owner_by_queue[queue] = Some(index);
        }
        tree.layouts = layouts.into_iter().collect();
    }
}

fn why_inactive(terms: &QuotaTerms, definitions: &QuotaDefinitions) -> Option<InactiveReason> {
    if terms.is_deleted {
        let message = "It was deleted. Apply it again, or delete the queue and create it anew to do without a quota.";
        return Some(InactiveReason { code: "Deleted", message: message.into() });
    }
    if terms.stop() != Stop::None {
        return Some(InactiveReason { code: "Stopped", message: "It has a stopPolicy.".into() });
    }
    for flavor_quota in terms.groups.iter().flat_map(|group| &group.flavors) {
        let name = &flavor_quota.flavor;
        let Some(Flavor { topology, .. }) = definitions.flavor(name) else {
            let message = format!("There is no ResourceFlavor {name:?}.");
            return Some(InactiveReason { code: "FlavorNotFound", message });
        };
        if !topology.is_empty() && definitions.topology(topology).is_none() {
            let message = format!("There is no Topology {topology:?}, which the ResourceFlavor {name:?} names.");
            return Some(InactiveReason { code: "TopologyNotFound", message });
        }
    }
    None
}
