//! The JUnit XML report: a suite for each script.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::report::plain;
use super::suite::{Case, Finished};
use crate::host::output::{self, Output};

/// It is opened before the tests run, so that a bad path costs no time and no old report outlasts a crash.
pub struct File {
    path: PathBuf,
    file: Output,
}

impl File {
    pub fn create(path: &Path) -> Result<Self> {
        // `--junit tests/*.boot` would take the first script for the report.
        let file = output::require_kind(path, "XML", |start| start.starts_with(b"<"))
            .and_then(|()| std::fs::create_dir_all(super::folder_of(path)))
            .and_then(|()| Output::create(path));
        Ok(Self { path: path.into(), file: file.with_context(|| format!("--junit {}", path.display()))? })
    }

    pub fn write(self, cases: &[Case], finished: &[Finished]) -> Result<()> {
        let (mut report, mut finished) = (Report::new("hartwell"), finished.iter().peekable());
        for cases in cases.chunk_by(|a, b| std::ptr::eq(a.script, b.script)) {
            let mut suite = TestSuite::new(plain(&cases[0].script.path.to_string_lossy()));
            for case in cases {
                suite.add_test_case(entry(case, finished.next_if(|test| std::ptr::eq(test.case, case))));
            }
            suite.set_time(suite.test_cases.iter().filter_map(|case| case.time).sum());
            report.add_test_suite(suite);
        }
        let mut out = BufWriter::new(self.file);
        let written = report.serialize(&mut out).map_err(anyhow::Error::from).and_then(|()| Ok(out.flush()?));
        written.with_context(|| format!("--junit {}", self.path.display()))
    }
}

fn entry(case: &Case, finished: Option<&Finished>) -> TestCase {
    let path = plain(&case.script.path.to_string_lossy());
    let mut entry = TestCase::new(case.test.name.as_deref().map_or(path.clone(), plain), TestCaseStatus::success());
    entry.set_classname(&path);
    entry.extra.insert("file".into(), path.into());
    entry.extra.insert("line".into(), case.test.steps[0].line.to_string().into());
    let Some(Finished { time, console, failure, .. }) = finished else {
        entry.status = TestCaseStatus::skipped();
        entry.status.set_message("interrupted");
        return entry;
    };
    entry.set_time(*time);
    if let Some((reason, report)) = failure {
        entry.status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        entry.status.set_message(reason).set_description(report);
        entry.set_system_out(plain(console));
    }
    entry
}
