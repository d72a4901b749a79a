# The first workflow of every task. Search tries to improve on it.
agents:
  - id: writer
    role: Writer
    instruction: Copy only the word that is asked for.
    contract:
      files: [answer.txt]
    # A model this small follows an example far better than an instruction.
    exemplars:
      - prompt: "Write one word.\n\nTask: Kate went to Paris on Friday. Write the city to answer.txt."
        calls:
          - {tool: write_file, arguments: {path: answer.txt, content: Paris}}
          - {tool: finish, arguments: {report: done}}
      - prompt: "Write one word.\n\nTask: On Sunday, Ben flew to London. Write the name to answer.txt."
        calls:
          - {tool: write_file, arguments: {path: answer.txt, content: Ben}}
          - {tool: finish, arguments: {report: done}}
      - prompt: "Write one word.\n\nTask: Zoe moved to Austin on Tuesday. Write the day to answer.txt."
        calls:
          - {tool: write_file, arguments: {path: answer.txt, content: Tuesday}}
          - {tool: finish, arguments: {report: done}}

orchestrator_exemplars:
  - prompt: Kate went to Paris on Friday. Write the city to answer.txt.
    calls:
      - {tool: delegate, arguments: {agent: writer, assignment: Write one word.}, result: done}
      - {tool: finish, arguments: {report: done}}
