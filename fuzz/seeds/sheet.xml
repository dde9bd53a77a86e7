<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetPr><outlinePr summaryBelow="1" summaryRight="1" /><pageSetUpPr /></sheetPr><dimension ref="A1:C3" /><sheetViews><sheetView workbookViewId="0"><selection activeCell="A1" sqref="A1" /></sheetView></sheetViews><sheetFormatPr baseColWidth="8" defaultRowHeight="15" /><sheetData><row r="1"><c r="A1" t="inlineStr"><is><t>Time</t></is></c><c r="B1" t="inlineStr"><is><t>Close</t></is></c><c r="C1" t="inlineStr"><is><t>Volume</t></is></c></row><row r="2"><c r="A2" s="1" t="n"><v>43890.39583333334</v></c><c r="B2" t="n"><v>1.234</v></c><c r="C2" t="n"><v>1000</v></c></row><row r="3"><c r="A3" s="1" t="n"><v>43890.39652777778</v></c><c r="B3" t="n"><v>1234.5</v></c><c r="C3" t="n"><v>2000</v></c></row></sheetData><pageMargins left="0.75" right="0.75" top="1" bottom="1" header="0.5" footer="0.5" /></worksheet>








