# Staged search takes this agent as its predictor, and builds teams around it.
agents:
  - id: coder
    role: Programmer
    instruction: Write one line that prints the sum, difference or product.
    tools: [write_file]
    contract:
      files: [sum.py]     # the execute block runs it
    exemplars:
      - prompt: "Write the line.\n\nTask: Tom has 21 cards and gets 13 more. Write sum.py to print how many."
        calls:
          - {tool: write_file, arguments: {path: sum.py, content: print(21 + 13)}}
          - {tool: finish, arguments: {report: done}}
      - prompt: "Write the line.\n\nTask: A baker has 60 rolls and sells 25. Write sum.py to print how many."
        calls:
          - {tool: write_file, arguments: {path: sum.py, content: print(60 - 25)}}
          - {tool: finish, arguments: {report: done}}
      - prompt: "Write the line.\n\nTask: There are 4 trays with 9 cups in each. Write sum.py to print how many."
        calls:
          - {tool: write_file, arguments: {path: sum.py, content: print(4 * 9)}}
          - {tool: finish, arguments: {report: done}}

orchestrator_exemplars:
  - prompt: Tom has 21 cards and gets 13 more. Write sum.py to print how many.
    calls:
      - {tool: delegate, arguments: {agent: coder, assignment: Write the line.}, result: done}
      - {tool: finish, arguments: {report: done}}
