//! The examples in the manual that need no kernel.

use clap::Parser;
use pathwarden_manuals::arguments::{Arguments, Command};
use pathwarden_policies::config::{Config, SourceFile};
use pathwarden_policies::{Keys, PathSettings, Settings};
use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = fs::read_dir(top.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([top.join("README.md")]);
    let pages = files.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    pages.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<SourceFile> {
    let of_page = |(file, page): (PathBuf, String)| {
        let fenced = page
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        fenced
            .map(|text| SourceFile { name: file.display().to_string(), text: text.to_owned() })
            .collect::<Vec<_>>()
    };
    let blocks: Vec<_> = pages().into_iter().flat_map(of_page).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn every_configuration_in_the_manual_is_valid() {
    for block in blocks("toml") {
        Config::parse(&[block]).unwrap().check_quotas().unwrap();
    }
}

#[test]
fn every_command_in_the_manual_parses_and_has_keys_that_exist() {
    let blocks = blocks("sh");
    let lines =
        blocks.iter().flat_map(|block| block.text.lines()).map(|line| line.trim_start_matches("sudo "));
    for line in lines.filter(|line| line.starts_with("pathctl ")) {
        let words = shlex::split(line).unwrap().into_iter().take_while(|word| word != "|");
        let command =
            Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{line}: {error}")).command;
        let checked = match command {
            Command::Create { settings, .. } => {
                PathSettings::from_keys(&Keys::from_assignments(settings).unwrap()).map(drop)
            }
            Command::Set { settings, .. } | Command::Run { settings, .. } => {
                PathSettings::check_names(&Keys::from_assignments(settings).unwrap())
            }
            _ => Ok(()),
        };
        assert_eq!(checked, Ok(()), "{line}");
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(file.exists() && (part.is_empty() || has_part()), "{}: {link}", page.display());
        }
    }
}
