//! Tampers with the journal and the evidence of a real server, and has the real binary find that with the public key.
//!
//! These tests are in Rust because they forge records. `tests/security/test_heads.py` and `test_evidence.py` have the
//! rest.

mod cell;
mod evidence;
mod tampering;
