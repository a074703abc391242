//! Copies what a job prints from its pipes to the executor's output directory, and to the job's own files.

use std::io::{self, PipeWriter};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, Mode, OFlags, fadvise, fchmod, fcntl_setfl};
use tokio::net::unix::pipe;
use tokio::time::Instant;

use super::output_file::OutputFile;
use super::protocol::{RunOutcome, RunPlan, SupervisorSetup};
use crate::local::output::{OutputStream, OutputWriter};

const READ_BUFFER_BYTES: usize = 64 << 10;

/// A job waits this long for an attached reader that is not heard from. Then the reader counts as gone.
const READER_TIMEOUT: Duration = Duration::from_secs(600);

/// Cached pages of the files count against the job's memory limit, so they are given up after this much output.
const MAX_CACHED_BYTES: usize = 1 << 20;

/// The pipes to which the jobs of one supervisor write.
pub struct OutputPipes {
    stdout: JobPipe,
    stderr: JobPipe,
    buffer: Vec<u8>,
}

struct JobPipe {
    reading_end: pipe::Receiver,
    writing_end: PipeWriter,
}

impl OutputPipes {
    pub fn new() -> io::Result<Self> {
        Ok(Self { stdout: JobPipe::new()?, stderr: JobPipe::new()?, buffer: Vec::with_capacity(READ_BUFFER_BYTES) })
    }
}

impl JobPipe {
    fn new() -> io::Result<Self> {
        let (reader, writing_end) = io::pipe()?;
        // A job that runs as another user must be able to open /dev/stdout, which is this pipe.
        fchmod(&writing_end, Mode::from_raw_mode(0o622))?;
        Ok(Self { reading_end: pipe::Receiver::from_owned_fd(reader.into())?, writing_end })
    }
}

/// The output of one run.
pub struct JobOutput<'a> {
    pipes: &'a mut OutputPipes,
    is_split: bool,
    /// A failure, such as a full disk, costs the job the rest of its kept output. It ends only an attached job.
    kept: io::Result<OutputWriter<'a>>,
    stdout_file: Option<OutputFile>,
    stderr_file: Option<OutputFile>,
    /// Why output could not go where the job has asked, which ends the job.
    file_error: Option<String>,
    /// When the attached reader, if the job has one, was last heard from or not waited for.
    reader_seen: Option<Instant>,
    has_output: bool,
    cached_bytes: usize,
}

impl<'a> JobOutput<'a> {
    /// The error says why the run cannot start.
    pub fn open(pipes: &'a mut OutputPipes, setup: &'a SupervisorSetup, plan: &RunPlan) -> Result<Self, String> {
        for pipe in [&pipes.stdout, &pipes.stderr] {
            // The job before may have changed the flags of the shared pipe.
            fcntl_setfl(&pipe.writing_end, OFlags::empty()).map_err(|error| error.to_string())?;
        }
        let open = |file| plan.first_main().zip(file).map(|(main, file)| OutputFile::open(file, main)).transpose();
        let mut kept = OutputWriter::new(&setup.output_directory, plan.run, setup.max_output_bytes);
        kept.set_reader_offset(plan.output.is_attached.then_some(0));
        Ok(Self {
            pipes,
            is_split: plan.output.is_split,
            kept: Ok(kept),
            stdout_file: open(plan.output.stdout_file.as_ref())?,
            stderr_file: open(plan.output.stderr_file.as_ref())?,
            file_error: None,
            reader_seen: plan.output.is_attached.then(Instant::now),
            has_output: false,
            cached_bytes: 0,
        })
    }

    /// Returns what the job gets as its standard output and its standard error.
    pub fn writing_ends(&self) -> [&PipeWriter; 2] {
        let OutputPipes { stdout, stderr, .. } = &*self.pipes;
        [&stdout.writing_end, if self.is_split { &stderr.writing_end } else { &stdout.writing_end }]
    }

    pub fn has_failed(&self) -> bool {
        self.file_error.is_some()
    }

    /// The attached reader has all output before `offset`.
    pub fn record_reader(&mut self, offset: u64) {
        if let (Some(reader_seen), Ok(kept)) = (&mut self.reader_seen, &mut self.kept) {
            *reader_seen = Instant::now();
            kept.set_reader_offset(Some(offset));
        }
    }

    pub fn check_reader(&mut self) {
        let (Some(reader_seen), Ok(kept)) = (&mut self.reader_seen, &mut self.kept) else { return };
        if !kept.must_wait_for_reader() {
            *reader_seen = Instant::now();
        } else if reader_seen.elapsed() > READER_TIMEOUT {
            kept.set_reader_offset(None);
        }
    }

    /// Waits for output, and copies some. It never completes while the attached reader is too far behind, so that the
    /// pipes fill and the job waits. Dropping the future loses nothing.
    pub async fn copy_next(&mut self) {
        if self.kept.as_ref().is_ok_and(OutputWriter::must_wait_for_reader) {
            return std::future::pending().await;
        }
        let OutputPipes { stdout, stderr, buffer } = &mut *self.pipes;
        let (stream, pipe) = tokio::select! {
            _ = stdout.reading_end.readable() => (OutputStream::Stdout, &*stdout),
            _ = stderr.reading_end.readable() => (OutputStream::Stderr, &*stderr),
        };
        if pipe.reading_end.try_read_buf(buffer).is_ok() {
            self.flush_buffer(stream);
        }
    }

    /// The run's processes must be gone, so that the pipes hold all the rest. `warning` ends its standard error.
    pub fn finish(mut self, warning: Option<&str>, outcome: &mut RunOutcome) {
        for stream in [OutputStream::Stdout, OutputStream::Stderr] {
            while self.read_at_once(stream) {
                self.flush_buffer(stream);
            }
        }
        if let Some(warning) = warning {
            self.pipes.buffer.extend(warning.as_bytes());
            self.flush_buffer(if self.is_split { OutputStream::Stderr } else { OutputStream::Stdout });
        }
        let closed = [self.stdout_file, self.stderr_file].into_iter().flatten().try_for_each(OutputFile::close);
        outcome.file_error = self.file_error.or(closed.err());
        outcome.kept_output_error = self.kept.err().map(|error| error.to_string());
        outcome.has_output = self.has_output;
    }

    /// Tokio may not know yet that a pipe is readable, so this does not ask it.
    fn read_at_once(&mut self, stream: OutputStream) -> bool {
        let OutputPipes { stdout, stderr, buffer } = &mut *self.pipes;
        let pipe = if stream == OutputStream::Stdout { stdout } else { stderr };
        matches!(rustix::io::read(&pipe.reading_end, spare_capacity(buffer)), Ok(1..))
    }

    fn flush_buffer(&mut self, stream: OutputStream) {
        let data = &self.pipes.buffer;
        if let Ok(kept) = &mut self.kept
            && let Err(error) = kept.write(stream, data)
        {
            if self.reader_seen.is_some() {
                self.file_error
                    .get_or_insert(format!("cannot pass its output on through the executor's disk: {error}"));
            }
            self.kept = Err(error);
        }
        let file = if stream == OutputStream::Stdout { &self.stdout_file } else { &self.stderr_file };
        if let Some(file) = file.as_ref().filter(|_| self.file_error.is_none()) {
            self.file_error = file.write(data).err();
        }
        self.has_output = true;
        self.cached_bytes += data.len();
        self.pipes.buffer.clear();
        if self.cached_bytes > MAX_CACHED_BYTES {
            self.release_cache();
        }
    }

    /// This does not wait for the disk. It starts to write the newest pages, and drops those that have been written.
    fn release_cache(&mut self) {
        self.cached_bytes = 0;
        let own_files = self.stdout_file.iter().chain(&self.stderr_file).map(|own| &own.file);
        for file in own_files.chain(self.kept.as_ref().ok().and_then(OutputWriter::file)) {
            let _ = fadvise(file, 0, None, Advice::DontNeed);
        }
    }
}
