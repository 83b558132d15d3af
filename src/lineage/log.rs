//! SystemDS's lineage logs: an item on each line, inputs before their users and the root last.

use std::collections::VecDeque;
use std::fmt::Write;
use std::fs::File;
use std::path::Path;

use emberkv_api::{AtPath, Error, Lines, Result};
use hashbrown::{HashMap, HashSet};

use super::{Digest, Item, Kind};

/// The log that is stored with a value has the items nearest to it, up to so many. Otherwise the
/// logs of a long loop would grow with its square.
const STORED_ITEMS: usize = 1000;

impl Item {
    /// Each item of the DAG once, with inputs before their users, and their places in that list.
    fn in_order(&self, opens: impl Fn(&Self) -> bool) -> (Vec<Self>, HashMap<Digest, usize>) {
        let (mut order, mut places, mut path) = (Vec::new(), HashMap::new(), vec![(self, 0)]);
        while let Some((item, next)) = path.last_mut() {
            let is_open = opens(item);
            match item.inputs().get(*next).filter(|_| is_open) {
                Some(input) => {
                    *next += 1;
                    path.extend((!places.contains_key(&input.digest())).then_some((input, 0)));
                }
                None => {
                    places.insert(item.digest(), order.len());
                    order.push(if is_open || item.inputs().is_empty() {
                        (*item).clone()
                    } else {
                        item.opaque()
                    });
                    path.pop();
                }
            }
        }
        (order, places)
    }

    fn write_log(&self, opens: impl Fn(&Self) -> bool) -> String {
        let ((order, places), mut log) = (self.in_order(opens), String::new());
        for (id, item) in order.iter().enumerate() {
            let _ = write!(log, "({id}) ({}) {}", char::from(item.kind() as u8), item.text());
            item.inputs()
                .iter()
                .for_each(|input| _ = write!(log, " ({})", places[&input.digest()]));
            log.push('\n');
        }
        log
    }

    /// Its log.
    pub fn to_log(&self) -> String {
        self.write_log(|_| true)
    }

    /// A log of bounded length that parses to an equal item.
    pub(super) fn to_short_log(&self) -> String {
        let (mut near, mut queue) = (HashSet::new(), VecDeque::from([self]));
        while let Some(item) = queue.pop_front().filter(|_| near.len() < STORED_ITEMS) {
            if near.insert(item.digest()) {
                queue.extend(item.inputs());
            }
        }
        self.write_log(|item| near.contains(&item.digest()))
    }

    /// Its DAG in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let ((order, places), mut dot) =
            (self.in_order(|_| true), String::from("digraph lineage {\n"));
        for (id, item) in order.iter().enumerate() {
            let (label, shape) = match item.kind() {
                Kind::Literal => {
                    (item.text().split("·SCALAR·").next().unwrap_or_default(), "plaintext")
                }
                Kind::Creation => (item.text().trim_start_matches("CP°"), "box"),
                _ => (item.text(), "ellipse"),
            };
            let label: String = label.replace('°', " ").chars().take(60).collect();
            let _ =
                writeln!(dot, "  n{id} [shape={shape}, label={:?}];", label.replace('&', "&amp;"));
            for input in item.inputs() {
                let _ = writeln!(dot, "  n{} -> n{id};", places[&input.digest()]);
            }
        }
        dot + "}\n"
    }

    /// The root of a log.
    pub fn parse_log(log: &str) -> Result<Self> {
        let (mut parser, name) = (Parser::default(), Path::new("the log"));
        for (number, line) in
            (1..).zip(log.lines()).filter(|(_, line)| !line.trim_ascii().is_empty())
        {
            parser.add(line).map_err(|cause| Error::bad_line(name, number, cause))?;
        }
        parser.root(name)
    }

    /// The root of the log in a file.
    pub fn read_log(path: &Path) -> Result<Self> {
        let (mut parser, mut lines) =
            (Parser::default(), Lines::new(File::open(path).at(path)?, path)?);
        while let Some(line) = lines.next_line()? {
            let text = str::from_utf8(line.text).map_err(|_| line.error("it is not UTF-8"))?;
            parser.add(text).map_err(|cause| line.error(cause))?;
        }
        parser.root(path)
    }
}

#[derive(Default)]
struct Parser {
    items: HashMap<i64, Item>,
    last: Option<Item>,
}

fn id(token: &str) -> Option<i64> {
    token.strip_prefix('(')?.strip_suffix(')')?.parse().ok()
}

impl Parser {
    fn add(&mut self, line: &str) -> Result<(), String> {
        let expected = || "expected `(id) (L, C, I or D) …`".to_owned();
        let (own, rest) = line.trim_ascii().split_once(' ').ok_or_else(expected)?;
        let (letter, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        let kinds = [Kind::Literal, Kind::Creation, Kind::Instruction, Kind::Dedup];
        let kind = kinds.into_iter().find(|&kind| letter.as_bytes() == [b'(', kind as u8, b')']);
        let (own, kind) = id(own).zip(kind).ok_or_else(expected)?;
        let (mut text, mut inputs) = (rest, Vec::new());
        if matches!(kind, Kind::Instruction | Kind::Dedup) {
            let (opcode, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            let mut tokens: Vec<_> = rest.split_ascii_whitespace().collect();
            tokens.pop_if(|last| last.starts_with('[') && last.ends_with(']'));
            for token in tokens {
                let input = id(token).and_then(|id| self.items.get(&id));
                inputs.push(
                    input
                        .ok_or_else(|| format!("the input {token:?} is not on an earlier line"))?
                        .clone(),
                );
            }
            text = opcode;
        }
        let item = self.last.insert(Item::new(kind, text.to_owned(), inputs, None));
        self.items
            .insert(own, item.clone())
            .map_or(Ok(()), |_| Err(format!("the id {own} is used twice")))
    }

    fn root(self, name: &Path) -> Result<Item> {
        self.last.ok_or_else(|| Error::bad_input(format!("{} has no items", name.display())))
    }
}
