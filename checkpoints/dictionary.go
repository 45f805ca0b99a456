package checkpoints

const dictionaryID = 1

// dictionary primes zstd with what LangGraph repeats in records too small to
// compress alone. It is part of format 1: changing a byte makes stored data unreadable.
const dictionary = `{"lc":1,"type":"constructor","id":["langchain_core","messages","AIMessage"],"kwargs":{"content":"` +
	`{"v":4,"id":"","ts":"","channel_versions":{"__start__":,"versions_seen":{"__input__":{},"__start__":{"__start__":` +
	`{"values":{"messages":[{"content":"","additional_kwargs":{},"response_metadata":{},"type":"human","name":null,"id":"` +
	`"},{"content":"","additional_kwargs":{},"response_metadata":{},"type":"ai","name":null,"id":"lc_run--` +
	`","tool_calls":[{"name":"","args":{},"id":"call_","type":"tool_call"}],"invalid_tool_calls":[],"usage_metadata":null},` +
	`{"content":"","additional_kwargs":{},"response_metadata":{},"type":"tool","name":"","tool_call_id":"call_","artifact":null,"status":"success"}` +
	`]},"next":[],"tasks":[],"interrupts":[],"metadata":{"created_at":"+00:00","checkpoint":{"checkpoint_id":"","checkpoint_ns":""},` +
	`"parent_checkpoint":{"thread_id":"","parent_checkpoint_id":"` +
	"\xabtoken_usage\xb1completion_tokens\xadprompt_tokens\xaemodel_provider\xaamodel_name\xadfinish_reason\xabstop_reason" +
	"\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xb3input_token_details\xaacache_read\xb4output_token_details\xa9reasoning" +
	"\x05\x94\xbdlangchain_core.messages.human\xacHumanMessage\x86\xa7content" +
	"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0\xa2id\xd9$" +
	"\x05\x94\xbclangchain_core.messages.tool\xabToolMessage\x89\xa7content" +
	"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa4tool\xa4name" +
	"\xactool_call_id\xa8artifact\xc0\xa6status\xa7success\xb3model_validate_json" +
	"\x05\x94\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content" +
	"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id\xd9" +
	"\xaatool_calls\x91\x84\xa4name\xa4args\xa4type\xa9tool_call" +
	"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0\xb3model_validate_json" +
	"\xaflanggraph.types\xa4Send\xa9Interrupt\x81\xa8messages\x91\x82\xa4role\xa4user\xa7content" +
	"__interrupt____resume____error____no_writes____pregel_tasks~__pregel_push, ~__pregel_pull, __start__" +
	"00000000-0000-0000-0000-000000000000\x08messages\x07msgpack\x0fbranch:to:model\x04null" +
	`{"source":"input","step":-1,"counters_since_delta_snapshot":{"messages":[` +
	`{"source":"loop","step":1,"parents":{},"graph_id":"agent","assistant_id":"","thread_id":"","run_id":"","user_id":"",` +
	`"created_by":"system","run_attempt":1,"langgraph_version":"1.","langgraph_api_version":"0.","langgraph_plan":"developer",` +
	`"langgraph_host":"self-hosted","langgraph_api_url":"http://127.0.0.1:","langgraph_auth_user_id":"","langgraph_request_id":"` +
	"\x07msgpack\x86\xa1v\x04\xa2ts\xd9 20+00:00\xa2id\xd9$\xb0channel_versions\x84\xa9__start__\xd94" +
	"00000000000000000000000000000001.0.\xa8messages\xafbranch:to:agent\xafbranch:to:model\xae__pregel_tasks" +
	"\xadversions_seen\x84\xa9__input__\x80\xa9__start__\x81\xa9__start__\xa5tools\x81\xafbranch:to:tools\xb0updated_channels\x91\xa8messages"
