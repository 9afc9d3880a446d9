//! Rows from an Excel workbook. Cells become the text that a person would have typed.

use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::table::{self, Line};
use super::{Layout, Visit};
use crate::error::{Error, Result, unknown};

const MAX_COLUMNS: u32 = 16_384;

type Workbook<'a> = Xlsx<BufReader<&'a File>>;

pub fn read(
    file: &File,
    sheet: Option<&str>,
    wanted: &[String],
    visit: Visit<'_>,
) -> Result<Layout> {
    let mut book = Xlsx::new(BufReader::new(file)).map_err(unreadable)?;
    let names = book.sheet_names();
    let name = match sheet {
        None => only_sheet(&mut book, wanted)?,
        Some(sheet) => names
            .iter()
            .find(|name| name.to_lowercase() == sheet.to_lowercase())
            .ok_or_else(|| unknown("sheet", sheet, names.iter().map(String::as_str)))?
            .clone(),
    };
    table::read(lines(&mut book, &name)?, true, wanted, visit)
}

/// The one visible sheet that has data, or of several the one that has the wanted columns.
fn only_sheet(book: &mut Workbook<'_>, wanted: &[String]) -> Result<String> {
    let mut ranked = Vec::new();
    for sheet in book.sheets_metadata().to_vec() {
        if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
            let top =
                lines(book, &sheet.name)?.take(table::SAMPLE_LINES).collect::<Result<Vec<_>>>()?;
            ranked.push((top.iter().map(|line| line.names(wanted)).max(), sheet.name));
        }
    }
    let best = ranked.iter().map(|(rank, _)| *rank).max().flatten();
    let mut names: Vec<_> =
        ranked.into_iter().filter(|(rank, _)| *rank == best).map(|(_, name)| name).collect();
    if names.len() > 1 && best.is_some() {
        let names = names.join(", ");
        return Err(Error::input(format!("several sheets hold rows: {names}"))
            .next("pick one with --sheet"));
    }
    names.pop().ok_or_else(|| Error::input("it has no visible sheet").next("name one with --sheet"))
}

/// Streams the sheet, since its whole range could be billions of empty cells.
fn lines(book: &mut Workbook<'_>, name: &str) -> Result<impl Iterator<Item = Result<Line>>> {
    let mut reader = book.worksheet_cells_reader(name).map_err(unreadable)?;
    let cells = std::iter::from_fn(move || reader.next_cell().transpose());
    let cells = cells.map(|cell| cell.map(|cell| (cell.get_position(), text(cell.get_value()))));
    let mut cells =
        cells.filter(|cell| !cell.as_ref().is_ok_and(|(_, text)| text.is_empty())).peekable();
    Ok(std::iter::from_fn(move || {
        let row = match cells.peek()? {
            Ok(((row, _), _)) => *row,
            Err(_) => return cells.next()?.err().map(unreadable).map(Err),
        };
        let mut line = Line { number: u64::from(row) + 1, cells: Vec::new() };
        while let Some(Ok(((_, column), text))) =
            cells.next_if(|cell| matches!(cell, Ok(((at, _), _)) if *at == row))
        {
            let column = column.min(MAX_COLUMNS) as usize;
            line.cells.resize(line.cells.len().max(column + 1), String::new());
            line.cells[column] = text;
        }
        Some(Ok(line))
    }))
}

fn text(cell: &DataRef<'_>) -> String {
    match cell {
        DataRef::Empty => String::new(),
        DataRef::SharedString(text) => text.replace("\r\n", "\n"),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.replace("\r\n", "\n")
        }
        DataRef::Int(number) => number.to_string(),
        // Excel shows fifteen digits, which hides the noise of binary fractions.
        DataRef::Float(number) if number.fract() != 0.0 => {
            format!("{number:.14e}").parse().unwrap_or(*number).to_string()
        }
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(truth) => truth.to_string().to_uppercase(),
        DataRef::DateTime(moment) => moment_text(moment),
        DataRef::Error(error) => error.to_string(),
    }
}

fn moment_text(moment: &ExcelDateTime) -> String {
    if moment.is_duration() || moment.as_f64() < 1.0 {
        let (sign, seconds) =
            (if moment.as_f64() < 0.0 { "-" } else { "" }, moment.as_f64().abs() * 86_400.0);
        let seconds = seconds.round() as u64;
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
    }
}

fn unreadable(error: XlsxError) -> Error {
    Error::input(format!("not a readable xlsx workbook: {error}"))
        .next("save it as xlsx with no password, or as CSV")
}
