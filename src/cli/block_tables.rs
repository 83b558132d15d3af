//! Tables of matrices and frames on the command line.

use std::fs::File;
use std::io::Write;

use emberkv_api::AtPath;
use emberkv_matrix::{Area, Block};
use serde_json::json;

use super::any_table::{AnyTable, Key, shared_calls};
use super::keys::Input;
use super::printer::{Printer, Wanted};
use crate::{BlockTable, Error, Export, Exported, Import, Imported, Options, Result};

fn print_shape(name: &[u8], (rows, cols): (usize, usize), out: &mut Printer) -> Result<()> {
    match out.json {
        true => out.with(|out| {
            writeln!(
                out,
                "{}",
                json!({"key": String::from_utf8_lossy(name), "rows": rows, "cols": cols})
            )
        }),
        false => out.value(name, format!("{rows} × {cols}").as_bytes()),
    }
}

impl<B: Block> AnyTable for BlockTable<B> {
    shared_calls!(Self::table);

    fn get(&self, keys: &[Key<'_>], out: &mut Printer) -> Result<Vec<bool>> {
        let [key] = keys else {
            return Err(Error::bad_input(format!("get one {} at a time", B::KIND)));
        };
        let (name, Wanted { to, format, rows, cols }) =
            (key.bytes()?, std::mem::take(&mut out.wanted));
        let pick = |(height, width)| Area {
            rows: rows.clone().unwrap_or(0..height),
            cols: cols.clone().unwrap_or(0..width),
        };
        let Some(value) = self.get_area(&name, pick)? else { return Ok(vec![false]) };
        to.as_ref().map(|to| value.write(to, format.as_deref())).transpose()?;
        if out.json {
            print_shape(&name, value.shape(), out)?;
        } else if to.is_none() {
            let dir = tempfile::tempdir().at(&std::env::temp_dir())?;
            let path = dir.path().join("value.csv");
            value.write(&path, format.as_deref())?;
            if out.takes_raw_bytes() {
                out.with(|out| std::io::copy(&mut File::open(&path)?, out).map(drop))?;
            } else {
                let text = String::from_utf8_lossy_owned(std::fs::read(&path).at(&path)?);
                out.with(|out| writeln!(out, "{}", super::output::printable(&text)))?;
            }
        }
        Ok(vec![true])
    }

    fn scan(&self, prefix: &Key<'_>, limit: usize, out: &mut Printer) -> Result<()> {
        self.names(prefix.bytes()?)?.take(limit).try_for_each(|name| {
            let name = name?;
            self.shape(&name)?.map_or(Ok(()), |shape| print_shape(&name, shape, out))
        })
    }

    fn put(&self, key: &Key<'_>, input: &Input) -> Result<u64> {
        let (path, mut bytes) = (input.path().unwrap_or("/dev/stdin".as_ref()), 0);
        let format = input.format.as_deref().or(input.path().is_none().then_some("csv"));
        let mut how = input.layout.reading(format);
        how.threads = Some(self.table().shared().budget.pass_threads());
        self.put_blocks(key.bytes()?, |store| {
            B::read_blocks(path, &how, &mut |area, block| {
                bytes += block.to_bytes()?.len() as u64;
                store(area, block)
            })
        })?;
        Ok(bytes)
    }

    fn delete(&self, keys: &[Key<'_>]) -> Result<usize> {
        let names: Vec<_> = keys.iter().map(Key::bytes).collect::<Result<_>>()?;
        names.iter().try_for_each(|name| self.shape(name).map(drop))?;
        names.iter().map(|name| self.delete(name).map(usize::from)).sum()
    }
}
