use bytes::Bytes;
use futures_util::future::BoxFuture;
use muster_ingester::{Progress, chain, encode_record};
use muster_log::{Entry, Error as LogError, Log, Reader};
use muster_model::{RecordId, Time};
use muster_proto::v1::{Claim, record::Body};
use muster_replay::{Error, Until, replay};

/// A copy of a journal, which unlike a real log can be altered.
#[derive(Clone)]
struct Copy(Vec<Entry>);

impl Log for Copy {
    fn append(&self, _: Bytes) -> BoxFuture<'static, Result<u64, LogError>> {
        unreachable!("replay does not write")
    }

    fn end(&self) -> Result<u64, LogError> {
        Ok(self.0.len() as u64)
    }

    fn read_after(&self, position: u64) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(Self(self.0[position as usize..].to_vec())))
    }
}

impl Reader for Copy {
    fn next_batch(&mut self, _: std::time::Duration) -> Result<Vec<Entry>, LogError> {
        Ok(self.0.drain(..self.0.len().min(2)).collect())
    }
}

/// Five records, 10 ms apart, each written by someone who had folded all before it.
fn journal() -> Copy {
    let mut seen = Progress { level: 1, ..Default::default() };
    let entries = (1..=5).map(|position| {
        let bytes = encode_record(RecordId::generate(), &seen, "", Body::Claim(Claim::default()));
        let entry = Entry { position, time: 10 * position as i64, bytes };
        (seen.position, seen.hash) = (position, chain::extend(&seen.hash, &entry));
        entry
    });
    Copy(entries.collect())
}

#[test]
fn a_replay_stops_at_a_position_or_a_time() {
    let position = |until| replay(&journal(), until, |_, _| ()).map(|replayed| replayed.progress.position);
    assert_eq!(position(Until::End).unwrap(), 5);
    assert_eq!(position(Until::Position(3)).unwrap(), 3);
    assert_eq!([9, 20, 39, 99].map(|time| position(Until::Time(Time(time))).unwrap()), [0, 2, 3, 5]);
    assert!(matches!(position(Until::Position(6)), Err(Error::TooShort { .. })));
}

#[test]
fn an_altered_record_is_found() {
    let mut altered = journal();
    altered.0[2].time += 1;
    assert!(matches!(replay(&altered, Until::End, |_, _| ()), Err(Error::Altered { intact: 2, seen: 3, witness: 4 })));
}
