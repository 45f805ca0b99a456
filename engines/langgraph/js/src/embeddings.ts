// What store.index.embed names: a function, an Embeddings object, or provider:model.

import type { EmbeddingsInterface } from "@langchain/core/embeddings";

import { importFrom, load, type Reference } from "./loading.ts";

export type Embeddings = EmbeddingsInterface<ArrayLike<number>>;

/** LangChain's package and class for each provider, and the option that takes the model. */
const PROVIDERS: Record<string, [string, string, string?]> = {
  azure_openai: ["@langchain/openai", "AzureOpenAIEmbeddings", "azureOpenAIApiDeploymentName"],
  bedrock: ["@langchain/aws", "BedrockEmbeddings"],
  cohere: ["@langchain/cohere", "CohereEmbeddings"],
  google_genai: ["@langchain/google-genai", "GoogleGenerativeAIEmbeddings"],
  google_vertexai: ["@langchain/google-vertexai", "VertexAIEmbeddings"],
  mistralai: ["@langchain/mistralai", "MistralAIEmbeddings"],
  ollama: ["@langchain/ollama", "OllamaEmbeddings"],
  openai: ["@langchain/openai", "OpenAIEmbeddings"],
};

export async function loadEmbeddings(embed: Reference | { reference: string }, files: string[]): Promise<Embeddings> {
  if (!("file" in embed)) return ofProvider(embed.reference, files[0] ?? "");
  const found = await load(embed);
  if (typeof (Object(found) as Partial<Embeddings>).embedDocuments === "function") return found as Embeddings;
  if (typeof found !== "function")
    throw new TypeError("it is neither an Embeddings object nor a function from texts to vectors");
  const embedDocuments = found as Embeddings["embedDocuments"];
  return { embedDocuments, embedQuery: async (text) => (await embedDocuments([text]))[0] ?? [] };
}

async function ofProvider(name: string, importer: string): Promise<Embeddings> {
  const [provider = "", ...model] = name.split(":");
  const known = PROVIDERS[provider];
  if (!known)
    throw new Error(`the provider ${JSON.stringify(provider)} is not one of ${Object.keys(PROVIDERS).join(", ")}`);
  const [from, exported, option = "model"] = known;
  const Provider = (await importFrom(importer, from))[exported] as new (options: object) => Embeddings;
  return new Provider({ [option]: model.join(":") });
}
