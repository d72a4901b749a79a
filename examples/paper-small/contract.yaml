files: [report.md]
