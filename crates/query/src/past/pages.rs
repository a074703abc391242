//! Cuts an answer that goes record by record into pages.
//!
//! The first page fixes the answer's last record, so the whole answer is of one moment however long it takes to read.

use muster_index::{Error, IndexView};
use muster_model::{Invalid, Position, excerpt, require};
use muster_proto::v1::PastPage;
use prost::Message;

use super::period::{RecordSpan, parse_period};
use super::viewer::Viewer;

/// A page ends with the record that takes it past the first size, and within a record at the second.
const USUAL_PAGE_BYTES: usize = 2 << 20;
const MAX_PAGE_BYTES: usize = 16 << 20;

/// A page also ends after so many records, since they may all be hidden from the caller.
const MAX_RECORDS_READ: usize = 50_000;

/// The fields that requests with pages have in common.
pub(crate) struct PageRequest<'a> {
    pub since: &'a str,
    pub until: &'a str,
    pub after: &'a str,
    pub page_size: u32,
    pub page_token: &'a str,
}

/// Where a page begins.
pub(crate) struct PageCursor {
    pub position: Position,
    /// So many of that record's rows were on earlier pages.
    rows_skipped: usize,
    /// The last record of the whole answer.
    pub last: Position,
    max_rows: usize,
    /// See `PastPage.missing_through`.
    pub missing_through: Position,
}

impl PageCursor {
    pub fn new(view: &IndexView, request: PageRequest) -> Result<Self, Error> {
        let PageRequest { since, until, after, page_size, page_token } = request;
        let progress = view.progress();
        let max_rows = if page_size == 0 { usize::MAX } else { page_size as usize };
        let missing_through = if since.is_empty() && after.is_empty() { progress.base } else { 0 };
        if !page_token.is_empty() {
            let numbers: Result<Vec<u64>, _> = page_token.split('.').map(str::parse).collect();
            return match numbers.as_deref() {
                Ok(&[position, skipped, last]) if position > progress.base && last <= progress.position => {
                    Ok(Self { position, rows_skipped: skipped as usize, last, max_rows, missing_through })
                }
                _ => Err(Invalid("the page token is not one that this journal gave".into()).into()),
            };
        }
        require!(since.is_empty() || after.is_empty(), "give either since or after, not both");
        let since = if after.is_empty() { since.to_owned() } else { (position_of_head(view, after)? + 1).to_string() };
        let RecordSpan { after, last } = RecordSpan::of(view, parse_period(&since, until)?)?;
        Ok(Self { position: after + 1, rows_skipped: 0, last, max_rows, missing_through })
    }

    /// Returns every position from here to the answer's end.
    pub fn all_positions(&self) -> impl Iterator<Item = Result<Position, Error>> + use<> {
        (self.position..=self.last).map(Ok)
    }

    /// Makes the page. `positions` are those from here on that may have rows, in order, and `rows_of` gives those.
    pub fn fill<T: Message>(
        self,
        view: &IndexView,
        viewer: &Viewer,
        positions: impl Iterator<Item = Result<Position, Error>>,
        mut rows_of: impl FnMut(Position) -> Result<Vec<T>, Error>,
    ) -> Result<(Vec<T>, PastPage), Error> {
        let mut rows = Vec::new();
        let mut bytes = 0;
        let mut next = None;
        'records: for (records_read, position) in positions.enumerate() {
            let position = position?;
            if position > self.last {
                break;
            }
            if bytes > USUAL_PAGE_BYTES || records_read == MAX_RECORDS_READ {
                next = Some((position, 0));
                break;
            }
            let skipped = if position == self.position { self.rows_skipped } else { 0 };
            for (number, row) in rows_of(position)?.into_iter().enumerate().skip(skipped) {
                if rows.len() == self.max_rows || bytes > MAX_PAGE_BYTES {
                    next = Some((position, number));
                    break 'records;
                }
                bytes += row.encoded_len();
                rows.push(row);
            }
        }
        let token = next.map(|(position, skipped)| format!("{position}.{skipped}.{}", self.last));
        let page = PastPage {
            next_page_token: token.unwrap_or_default(),
            position: next.map_or(self.last, |(position, _)| position),
            last_position: self.last,
            head: head_at(view, self.last)?,
            is_limited: viewer.is_limited(),
            missing_through: self.missing_through,
        };
        Ok((rows, page))
    }
}

fn head_at(view: &IndexView, position: Position) -> Result<String, Error> {
    Ok(format!("{position}:{}", hex::encode(view.chain_hash(position)?)))
}

/// Fails unless the journal still has the record, which a restore may have lost.
fn position_of_head(view: &IndexView, head: &str) -> Result<Position, Error> {
    let position = head.split_once(':').and_then(|(position, _)| position.parse::<Position>().ok());
    let position = position.ok_or_else(|| Invalid(format!("{:?} is not of the form POSITION:HASH", excerpt(head))))?;
    let progress = view.progress();
    require!(position >= progress.base, "the journal begins at position {}, after {position}", progress.base);
    require!(
        position <= progress.position && head_at(view, position)?.eq_ignore_ascii_case(head),
        "the journal does not have record {position} as it was then, so it is another journal or has been restored"
    );
    Ok(position)
}
