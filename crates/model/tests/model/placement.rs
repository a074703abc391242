//! Whether a job may run on a node, and whether it fits there, including on shared GPUs.

use muster_model::devices::SharedGpus;
use muster_model::matching::{self, NodeMismatch};
use muster_model::node;
use muster_model::quantity::UNIT;
use muster_model::resources::{self, Amounts};
use muster_proto::v1::{Node, Shape};
use proptest::prelude::*;

use crate::{message, seeded};

const NODE: &str = "{name: a, pool: p, labels: {cores: '8'}, taints: [{key: gpu, effect: NoSchedule}]}";

#[test]
fn the_first_constraint_that_fails_is_the_mismatch() {
    let node: Node = message(NODE);
    let cores_above = |bound| format!("affinity: [{{labels: [{{key: cores, operator: GT, values: ['{bound}']}}]}}]");
    let tolerant = "tolerations: [{key: gpu, anyValue: true}]";
    for (fields, expected) in [
        ("nodeSelector: {cores: '4'}".into(), Some(NodeMismatch::Selector("cores"))),
        (cores_above(8), Some(NodeMismatch::Affinity)),
        ("affinity: [{}]".into(), Some(NodeMismatch::Affinity)),
        (cores_above(7), Some(NodeMismatch::Taint("gpu"))),
        (format!("{tolerant}, avoidedNodes: [a]"), Some(NodeMismatch::Avoided)),
        (tolerant.into(), None),
    ] {
        let shape: Shape = message(&format!("{{{fields}}}"));
        assert_eq!(matching::first_mismatch(&shape, &node), expected, "{fields}");
    }
}

#[test]
fn a_bad_node_is_refused_by_name() {
    let node: Node = message(NODE);
    assert_eq!(node::check(&node), Ok(()));
    let negative = Node { capacity: [("cpu".into(), -1)].into(), ..node };
    assert_eq!(node::check(&negative).unwrap_err().0, "node \"a\": a capacity is negative");
}

#[test]
fn a_request_fits_into_what_is_left_and_an_absent_resource_is_zero() {
    let cpu = |amount| Amounts::from([("cpu".into(), amount)]);
    assert!(resources::fits(&cpu(2), &cpu(3), &cpu(5)));
    assert!(!resources::fits(&cpu(3), &cpu(3), &cpu(5)));
    assert!(!resources::fits(&cpu(1), &Amounts::new(), &Amounts::new()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn shared_gpus_are_never_overfilled_and_are_free_again_afterwards(
        requests in prop::collection::vec(prop_oneof![1..UNIT, Just(UNIT)], 0..20),
    ) {
        let mut gpus = SharedGpus::default();
        let mut free = 4 * UNIT;
        let mut placed = Vec::new();
        for wanted in requests {
            let device = gpus.best_fit(free, wanted);
            prop_assert_eq!(device.is_some(), gpus.count(free, wanted) > 0);
            let Some(device) = device else { continue };
            gpus.change(device, wanted);
            free -= wanted;
            placed.push((device, wanted));
            prop_assert!(gpus.free_whole_devices(free) >= 0 && gpus.remainders().all(|(_, left)| left >= 0));
        }
        for (device, wanted) in placed {
            gpus.change(device, -wanted);
        }
        prop_assert_eq!(gpus, SharedGpus::default());
    }
}

#[test]
fn a_node_whose_pod_slots_others_have_taken_still_has_a_limit() {
    let mut capacity = [("cpu".to_owned(), 0), ("pods".to_owned(), -1000)].into();
    muster_model::node::drop_used_up(&mut capacity);
    assert_eq!((muster_model::node::pod_slots(&capacity), capacity.len()), (Some(0), 1));
}
