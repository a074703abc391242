//! No change to what an evidence file states verifies.

use muster_proof::evidence::{VerifiedEvidence, verify};
use muster_proof::{Error, SigningKey, TrustedKeys};
use serde_json::Value as Json;

use crate::cell::CELL;

/// This takes the key from before the rotation, so the handover counts too.
fn check(file: &[u8]) -> Result<VerifiedEvidence, Error> {
    verify(file, TrustedKeys::new([CELL.public_key.parse().unwrap()]))
}

fn document() -> Json {
    serde_json::from_str(&CELL.evidence).unwrap()
}

fn without_seal() -> Json {
    let mut document = document();
    document.as_object_mut().unwrap().shift_remove("seal").unwrap();
    document
}

#[test]
fn a_change_to_any_byte_is_refused() {
    // Without a seal, as when it is made without a server, a file has the fewest checks to rely on.
    for (sound, flipped_bit) in [(CELL.evidence.clone(), 1), (without_seal().to_string(), 2)] {
        let actions: Vec<_> = check(sound.as_bytes()).unwrap().history.into_iter().map(|line| line.action).collect();
        assert!(actions.starts_with(&["submitted".into(), "leased".into()]) && actions.ends_with(&["failed".into()]));
        for index in 0..sound.len() {
            let mut changed = sound.clone().into_bytes();
            changed[index] ^= flipped_bit;
            assert!(check(&changed).is_err(), "byte {index} of {}", String::from_utf8_lossy(&changed));
        }
    }
}

#[test]
fn an_event_cannot_be_left_out_added_or_moved() {
    let changes: [fn(&mut Vec<Json>); 3] =
        [|list| drop(list.pop()), |list| list.push(list[0].clone()), |list| list.swap(0, 1)];
    for change in changes {
        for fields in [&["history"][..], &["proofs"], &["history", "proofs"]] {
            for mut document in [document(), without_seal()] {
                fields.iter().for_each(|field| change(document[*field].as_array_mut().unwrap()));
                assert!(check(document.to_string().as_bytes()).is_err(), "{document}");
            }
        }
    }
}

#[test]
fn a_field_cannot_be_added_or_given_twice() {
    for addition in [r#"{"verdict": "unfair","#, r#"{"queue": "another","#] {
        assert!(check(CELL.evidence.replacen('{', addition, 1).as_bytes()).is_err());
    }
    assert!(check(CELL.evidence.replacen(r#""action""#, r#""note": "late", "action""#, 1).as_bytes()).is_err());
}

#[test]
fn it_takes_the_cells_key_and_says_when_the_seal_is_gone() {
    let stranger = TrustedKeys::new([SigningKey::generate().public_key().clone()]);
    assert!(verify(CELL.evidence.as_bytes(), stranger).unwrap_err().to_string().contains("not the key that was given"));
    assert!(check(CELL.evidence.as_bytes()).unwrap().is_sealed);
    assert!(!check(without_seal().to_string().as_bytes()).unwrap().is_sealed);
}

#[test]
fn it_holds_however_an_editor_has_saved_it() {
    let mut sorted = document();
    sorted.sort_all_objects();
    let saved_on_windows = format!("\u{feff}{}\r\n", CELL.evidence.replace('\n', "\r\n"));
    let only_ascii = CELL.evidence.trim_end().replace('—', "\\u2014");
    for text in [sorted.to_string(), saved_on_windows, only_ascii] {
        assert_eq!(check(text.as_bytes()).unwrap().history, check(CELL.evidence.as_bytes()).unwrap().history);
    }
}
