//! Reading lines on a thread of their own, so that the session can save while it waits.

use std::{
    io::{self, BufRead, Read},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use quantkiln::Progress;

use crate::{common::Result, session::Session};

const LONGEST_LINE: u64 = 1 << 24;
const WAITING_LINES: usize = 256;
/// Input that pauses for this long is a live feed, and not a replay.
const IDLE: Duration = Duration::from_millis(20);
const MOST_TIME_UNSAVED: Duration = Duration::from_secs(5);

/// Gives the session each line, until the input ends or a stop is asked for.
pub fn pump(
    mut input: impl BufRead + Send + 'static,
    session: &mut Session<'_>,
    progress: &Progress,
) -> Result {
    let (sender, lines) = mpsc::sync_channel(WAITING_LINES);
    thread::spawn(move || {
        while let Some(line) = next_line(&mut input).transpose() {
            let failed = line.is_err();
            if sender.send(line).is_err() || failed {
                break;
            }
        }
    });

    let mut saved = Instant::now();
    while !progress.stop_requested() {
        let is_idle = match lines.recv_timeout(IDLE) {
            Ok(line) => {
                let line = line.map_err(|cause| format!("cannot read standard input: {cause}"))?;
                // Some spreadsheets end lines with a carriage return alone.
                for line in line.split_inclusive('\r').filter(|&part| part != "\n") {
                    session
                        .take(line.trim_end_matches(['\r', '\n']), line.ends_with(['\r', '\n']))?;
                }
                false
            }
            Err(RecvTimeoutError::Timeout) => true,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        if is_idle || saved.elapsed() > MOST_TIME_UNSAVED {
            session.save()?;
            saved = Instant::now();
        }
    }
    Err("stopped on request; the session is saved".into())
}

fn next_line(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    match input.take(LONGEST_LINE).read_until(b'\n', &mut bytes)? as u64 {
        0 => Ok(None),
        LONGEST_LINE => Err(io::Error::other("a line is longer than 16 MiB")),
        _ if bytes.contains(&0) => Err(io::Error::other("it is not text in UTF-8")),
        _ => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
    }
}
