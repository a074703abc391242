//! The order within one queue: priorities, and the turns that its users take.

use muster_model::JobId;
use muster_proto::api::JobSubmitRequestItem;

use crate::world::{World, cores, node};

fn submit_as(world: &mut World, user: &'static str, count: usize, priority: f64) -> Vec<JobId> {
    world.user = user;
    world.submit("q", vec![JobSubmitRequestItem { priority, ..cores(1, "N") }; count])
}

/// Runs the jobs one after another on a node with one core, and returns their names in the order in which they ran.
fn order_on_one_core(world: &mut World, named: &[(char, &[JobId])]) -> String {
    world.put_nodes(&node("only", 1, ""));
    let mut order = String::new();
    while let Some(placement) = world.settle().first().and_then(|decision| decision.placements().first()) {
        order.extend(named.iter().filter(|(_, jobs)| jobs.contains(&placement.job)).map(|(name, _)| name));
        world.succeed(&[placement.job]);
    }
    order
}

#[test]
fn a_negative_priority_goes_before_the_default() {
    let mut world = World::new("");
    let [usual, late, urgent, most] = [0.0, 3.0, -1.0, -1e30].map(|priority| submit_as(&mut world, "", 2, priority));
    assert_eq!(order_on_one_core(&mut world, &[('0', &usual), ('l', &late), ('u', &urgent), ('m', &most)]), "mmuu00ll");
}

#[test]
fn users_alternate_even_if_only_one_job_runs_at_a_time() {
    let mut world = World::new("");
    let ada = submit_as(&mut world, "ada", 5, 0.0);
    let bob = submit_as(&mut world, "bob", 2, 0.0);
    let eve = submit_as(&mut world, "eve", 1, 0.0);
    assert_eq!(order_on_one_core(&mut world, &[('a', &ada), ('b', &bob), ('e', &eve)]), "abeabaaa");
}

#[test]
fn a_negative_priority_orders_a_users_own_jobs_and_takes_no_turn_from_others() {
    let mut world = World::new("");
    let usual = submit_as(&mut world, "ada", 1, 0.0);
    let urgent = submit_as(&mut world, "ada", 3, -5.0);
    let bob = submit_as(&mut world, "bob", 2, 0.0);
    let modest = submit_as(&mut world, "eve", 1, 1.0);
    let named: [(_, &[_]); 4] = [('a', &usual), ('A', &urgent), ('b', &bob), ('e', &modest)];
    assert_eq!(order_on_one_core(&mut world, &named), "AbAbAae");
}

#[test]
fn users_get_equal_shares_whatever_the_sizes_of_their_jobs() {
    let mut world = World::new("");
    let files = submit_as(&mut world, "", 50, 0.0);
    let small = submit_as(&mut world, "ada", 50, 0.0);
    world.user = "bob";
    let large = world.submit("q", vec![cores(4, "N"); 50]);
    world.put_nodes(&node("wide", 24, ""));
    world.settle();
    assert_eq!([files, small, large].map(|jobs| world.running(&jobs)), [8, 8, 2]);
}
