//! The README and the pages of `docs/`: their SQL runs, their links lead somewhere, and no flag is missing.
//!
//! The `sql` blocks of a page run in order, after `tests/manual/PAGE.sql` if there is one. They run in
//! a copy of that folder, which also has their data. A `text` block right under one is what it prints.
//! A table that a block creates has its options checked by `EXPLAIN`, which needs no broker.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::Folder;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Any other is refused, so that SQL cannot escape under another name, or none.
const LANGUAGES: [&str; 8] = ["sql", "text", "sh", "json", "rust", "python", "ini", "yaml"];

/// A query for this text stands before and after each block, to tell their outputs apart.
const BORDER: &str = "the border of a block";

struct Page {
    path: PathBuf,
    name: String,
    text: String,
}

struct Block {
    language: String,
    /// The lines of its two fences, from 0.
    opens: usize,
    closes: usize,
    text: String,
}

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}

fn pages() -> impl Iterator<Item = Page> {
    let docs = files_in("docs").filter(|path| name_of(path).ends_with(".md"));
    docs.chain([Path::new(ROOT).join("README.md")]).map(Page::read)
}

impl Page {
    fn read(path: PathBuf) -> Page {
        Page { name: name_of(&path), text: fs::read_to_string(&path).unwrap(), path }
    }

    fn blocks(&self) -> Vec<Block> {
        let lines: Vec<_> = self.text.lines().collect();
        let fence = |line: usize| lines[line].trim().strip_prefix("```");
        let fences: Vec<_> = (0..lines.len()).filter(|&line| fence(line).is_some()).collect();
        let (pairs, []) = fences.as_chunks() else { panic!("{} has an open block", self.name) };
        let block = |&[opens, closes]: &[usize; 2]| {
            let language = fence(opens).unwrap();
            assert!(LANGUAGES.contains(&language), "{}:{}: `{language}`?", self.name, opens + 1);
            let text = lines[opens + 1..closes].iter().map(|line| format!("{line}\n")).collect();
            Block { language: language.to_owned(), opens, closes, text }
        };
        pairs.iter().map(block).collect()
    }

    /// What a link may have after `#`.
    fn anchors(&self) -> Vec<String> {
        let headings = self.text.lines().filter_map(|line| line.strip_prefix('#'));
        let anchor = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
        };
        headings.map(anchor).collect()
    }
}

/// The blocks of a page of `docs/` that are in one language.
#[cfg(all(feature = "kafka", target_os = "linux"))]
pub fn blocks_of(page: &str, language: &str) -> Vec<String> {
    let blocks = Page::read(Path::new(ROOT).join("docs").join(page)).blocks().into_iter();
    blocks.filter(|block| block.language == language).map(|block| block.text).collect()
}

/// Each block is on the lines that it has in its page, so an error names its true place.
fn script(blocks: &[&Block]) -> String {
    let created = Regex::new(r"CREATE (?:TEMPORARY )?TABLE (\S+)").unwrap();
    let mut script = String::new();
    for block in blocks {
        script += &"\n".repeat(block.opens - script.lines().count());
        script += &format!("SELECT '{BORDER}';\n{}SELECT '{BORDER}';", block.text);
        for table in created.captures_iter(&block.text) {
            script += &format!(" EXPLAIN SELECT * FROM {};", &table[1]);
        }
        script.push('\n');
    }
    script
}

/// What each of these blocks of a page prints.
fn run(page: &Page, blocks: &[&Block]) -> Vec<String> {
    let copy =
        |folder: Folder, path: PathBuf| folder.with(&name_of(&path), fs::read(path).unwrap());
    let folder =
        files_in("tests/manual").fold(Folder::new(), copy).with(&page.name, script(blocks));
    let queries = format!("QUERIES={ROOT}/queries");
    let mut args = vec!["run", "--workers", "1", "--for", "2min", "--var", &queries];
    let setup = page.name.replace(".md", ".sql");
    args.extend(folder.path().join(&setup).exists().then_some(setup.as_str()));
    args.push(&page.name);

    let stdout = folder.call(&args).says(0, &[]).stdout;
    let border = format!("+I[{BORDER}]");
    let mut outputs = vec![String::new()];
    for line in stdout.lines() {
        match line == border {
            true => outputs.push(String::new()),
            false => outputs.last_mut().unwrap().extend([line, "\n"]),
        }
    }
    assert_eq!(outputs.len(), 2 * blocks.len() + 1, "a query of {} never ends", page.name);
    outputs.into_iter().skip(1).step_by(2).collect()
}

#[test]
fn the_sql_runs_and_prints_what_is_shown() {
    let mut compared = 0;
    // The page on production needs a broker, and has a test of its own.
    let runs = |page: &Page| {
        page.name != "production.md" && (cfg!(feature = "kafka") || page.name != "kafka.md")
    };
    for page in pages().filter(runs) {
        let blocks = page.blocks();
        let sql: Vec<_> = blocks.iter().filter(|block| block.language == "sql").collect();
        let printed = if sql.is_empty() { Vec::new() } else { run(&page, &sql) };
        for shown in blocks.iter().filter(|block| block.language == "text") {
            let place = format!("{}:{}", page.name, shown.opens + 1);
            match sql.iter().position(|block| block.closes + 2 == shown.opens) {
                Some(above) => {
                    assert_eq!(printed[above], shown.text, "{place}");
                    compared += 1;
                }
                None => assert!(!shown.text.starts_with("+I["), "{place} is under no query"),
            }
        }
    }
    assert!(compared > 0);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([^)]+))?\)").unwrap();
    for page in pages().chain([Page::read(Path::new(ROOT).join("CONTRIBUTING.md"))]) {
        for found in link.captures_iter(&page.text) {
            let target =
                page.path.with_file_name(if found[1].is_empty() { &page.name } else { &found[1] });
            assert!(target.exists(), "{}: {}", page.name, &found[0]);
            if let Some(anchor) = found.get(2) {
                let anchors = Page::read(target).anchors();
                let exists = anchors.iter().any(|it| it == anchor.as_str());
                assert!(exists, "{}: {}", page.name, &found[0]);
            }
        }
    }
}

#[test]
fn every_flag_is_described() {
    let flag = Regex::new("--[a-z-]+").unwrap();
    for command in ["run", "explain", "shell", "serve"] {
        let name = if command == "serve" { "docs/serve.md" } else { "docs/command-line.md" };
        let page = Page::read(Path::new(ROOT).join(name));
        let help = Folder::new().call(&[command, "--help"]).output();
        for flag in flag.find_iter(&help) {
            assert!(page.text.contains(&format!("`{}", flag.as_str())), "{}", flag.as_str());
        }
    }
}
