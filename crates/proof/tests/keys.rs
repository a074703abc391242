//! Keys sign notes, live in files, and hand over to their successors.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use muster_proof::{Error, PublicKey, SigningKey, TrustedKeys};

fn trusting(key: &SigningKey) -> TrustedKeys {
    TrustedKeys::new([key.public_key().clone()])
}

#[test]
fn a_note_opens_only_unchanged_and_with_its_key() {
    let key = SigningKey::generate();
    let note = key.sign("one\ntwo\n").unwrap();
    assert_eq!(trusting(&key).open(&note).unwrap(), "one\ntwo\n");
    let mailed = format!("\u{feff}{}", note.trim_end().replace('\n', "\r\n"));
    assert_eq!(trusting(&key).open(&mailed).unwrap(), "one\ntwo\n");
    assert!(matches!(trusting(&key).open(&note.replace("one\n", "One\n")), Err(Error::BadSignature)));
    assert!(matches!(trusting(&SigningKey::generate()).open(&note), Err(Error::UnknownSigner(_))));
    assert!(matches!(trusting(&key).open("one\ntwo\n"), Err(Error::MalformedNote)));
}

#[test]
fn trust_follows_handovers_forward_and_never_back() {
    let first = SigningKey::generate();
    let third = first.successor().successor();
    let stranger = SigningKey::generate().successor();
    let mut handovers = [third.handovers(), stranger.handovers()].concat();
    handovers.reverse();

    let mut from_first = trusting(&first);
    assert!(from_first.open(&third.sign("text\n").unwrap()).is_err());
    from_first.follow(&handovers);
    assert!(from_first.open(&third.sign("text\n").unwrap()).is_ok());
    assert!(from_first.open(&stranger.sign("text\n").unwrap()).is_err());

    let mut from_third = trusting(&third);
    from_third.follow(&handovers);
    assert!(from_third.open(&first.sign("text\n").unwrap()).is_err());
}

#[test]
fn a_key_file_is_private_is_never_overwritten_and_keeps_its_handovers() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/signing.key");
    let first = SigningKey::read_or_create(&path).unwrap();
    assert_eq!(SigningKey::read_or_create(&path).unwrap().public_key(), first.public_key());
    assert!(SigningKey::create(&path).is_err());

    let second = SigningKey::rotate(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(second.public_key() != first.public_key() && second.handovers().len() == 1);
    let saved_on_windows = format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n\r\n"));
    fs::write(&path, saved_on_windows).unwrap();
    assert_eq!(SigningKey::read(&path).unwrap().handovers(), second.handovers());
}

#[test]
fn a_public_key_is_given_as_text_or_as_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let private_file = directory.path().join("private");
    let public_file = directory.path().join("public+key");
    let key = SigningKey::create(&private_file).unwrap().public_key().clone();
    fs::write(&public_file, format!("\u{feff}{key}\r\n\r\n")).unwrap();
    for argument in [&key.to_string(), public_file.to_str().unwrap(), private_file.to_str().unwrap()] {
        assert_eq!(PublicKey::from_argument(argument).unwrap(), key);
    }
    let error = |argument: &str| PublicKey::from_argument(argument).unwrap_err().to_string();
    assert!(error(&key.to_string()[..40]).contains("not a whole public key"));
    assert!(error("absent.key").contains("absent.key"));
}
