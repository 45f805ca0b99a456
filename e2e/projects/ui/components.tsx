import { useStreamContext } from "@langchain/langgraph-sdk/react-ui";
import { unit } from "page-units";
import "./styles.css";

function Weather({ city, degrees }: { city: string; degrees?: number }) {
  return <h1 className="text-[31px]">{degrees ? `${city}: ${degrees} ${unit}` : city}</h1>;
}

function Question() {
  const stream = useStreamContext();
  const answer = () => stream.submit(undefined, { command: { resume: 21 } });
  return (
    <button disabled={stream.isLoading} onClick={answer}>
      Answer
    </button>
  );
}

export default { weather: Weather, "it's <asking>": Question };
