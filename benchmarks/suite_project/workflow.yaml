# The exemplars' words are in no task.
agents:
  - id: reader
    role: Reader
    instruction: Read the file, then copy only the word that is asked for.
    contract:
      checks:
        - {name: one_word, file: answer.txt, pattern: '^[A-Za-z]+$'}
    exemplars:
      - prompt: "Find the word.\n\nTask: Read data.txt. Write the city to answer.txt."
        calls:
          - {tool: read_file, arguments: {path: data.txt}, result: Kate lost her hamster in Paris.}
          - {tool: write_file, arguments: {path: answer.txt, content: Paris}}
          - {tool: finish, arguments: {report: done}}
      - prompt: "Find the word.\n\nTask: Read data.txt. Write the fruit to answer.txt."
        calls:
          - {tool: read_file, arguments: {path: data.txt}, result: "name: Ben\nfruit: kiwi\ncolour: gold"}
          - {tool: write_file, arguments: {path: answer.txt, content: kiwi}}
          - {tool: finish, arguments: {report: done}}
      - prompt: "Find the word.\n\nTask: Read data.txt. Write the animal to answer.txt."
        calls:
          - {tool: read_file, arguments: {path: data.txt}, result: "violet, London, lion"}
          - {tool: write_file, arguments: {path: answer.txt, content: lion}}
          - {tool: finish, arguments: {report: done}}

orchestrator_exemplars:
  - prompt: Read data.txt. Write the city to answer.txt.
    calls:
      - {tool: delegate, arguments: {agent: reader, assignment: Find the word.}, result: done}
      - {tool: finish, arguments: {report: done}}
