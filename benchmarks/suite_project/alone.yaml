# For the single-agent ablation: the reader's exemplars go to the orchestrator, which then works alone.
agents:
  - {id: reader, role: Reader, instruction: "Read the file, then copy only the word that is asked for."}

orchestrator_exemplars:
  - prompt: Read input.txt. Write the answer to answer.txt.
    calls:
      - {tool: read_file, arguments: {path: input.txt}, result: "Kate lost her hamster in Paris.\nWhat is the city?"}
      - {tool: write_file, arguments: {path: answer.txt, content: Paris}}
      - {tool: finish, arguments: {report: done}}
  - prompt: Read input.txt. Write the answer to answer.txt.
    calls:
      - {tool: read_file, arguments: {path: input.txt}, result: "name: Ben\nfruit: kiwi\ncolour: gold\nWhat is the fruit?"}
      - {tool: write_file, arguments: {path: answer.txt, content: kiwi}}
      - {tool: finish, arguments: {report: done}}
  - prompt: Read input.txt. Write the answer to answer.txt.
    calls:
      - {tool: read_file, arguments: {path: input.txt}, result: "violet, London, lion\nWhat is the animal?"}
      - {tool: write_file, arguments: {path: answer.txt, content: lion}}
      - {tool: finish, arguments: {report: done}}
